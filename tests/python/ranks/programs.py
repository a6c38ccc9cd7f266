"""Seeded random training programs, each run under plain DDP and under the hook.

The variable PROGRAMS, such as "100:2000", chooses other seeds.
"""

import contextlib
import copy
import os
import random
from types import SimpleNamespace

import pytest
import torch
from torch import nn
from torch.nn.parallel import DistributedDataParallel as DDP
from torch.utils.checkpoint import checkpoint
from twins import (
    DEVICE,
    IS_RECENT,
    LOSSLESS,
    OTHER_TYPE,
    RANK,
    RANKS,
    _process_group,  # noqa: F401
    assert_near,
    assert_same_on_all_ranks,
    batch,
    ddp_takes,
    generator,
    grads_of,
)

import gradweave as gw

SEEDS = range(*map(int, os.environ.get("PROGRAMS", f"{100 * RANKS}:{100 * RANKS + 60}").split(":")))


def draw(seed):
    """A program that plain DDP takes."""
    r = random.Random(seed)

    def maybe(chance=0.3):
        return r.random() < chance

    p = SimpleNamespace(seed=seed, graph=r.choice(["fixed", "dynamic", "static"]))
    p.options = r.choice(["", LOSSLESS, LOSSLESS, "codec=1bit", "codec=topk", "staleness=1"])
    p.sparse, p.tied, p.frozen, p.ignored, p.other_type = (maybe() for _ in range(5))
    p.checkpoint = r.choice([None, None, False, p.graph != "dynamic"])
    p.join = maybe() and p.graph != "static"
    p.divide, p.set_to_none, p.evaluates = maybe(0.5), maybe(0.5), maybe()
    p.settings = {
        "find_unused_parameters": p.graph == "dynamic",
        "static_graph": p.graph == "static",
        "gradient_as_bucket_view": maybe(0.4),
        "bucket_cap_mb": r.choice([1e-5, 0.002, 25]),
    }
    for key in "batched_grad_copy", "lazy_bucket_allocation":
        p.settings |= {key: True} if maybe(0.2) and ddp_takes(key) else {}
    # There DDP cannot stand in for a joined rank's sparse gradient.
    p.sparse &= not p.join or (IS_RECENT and "lazy_bucket_allocation" not in p.settings)

    # Only without loss can two runs clip alike, and so train alike.
    p.exact = p.options in ("", LOSSLESS)
    p.clips = p.exact and maybe()
    p.scales = IS_RECENT and maybe() and not (p.join or p.other_type)
    p.overflow = r.randrange(6) if p.scales and p.options != "staleness=1" else None
    p.resume = r.randrange(1, 5) if maybe() and not p.join else None

    def heads():
        return r.choice([(0,), (1,), (0, 1)])

    always = heads() if p.graph == "static" else (0, 1)
    p.steps = []
    for step in range(5):
        count = r.choice([1, 1, 2, 3])
        # DDP fails under no_sync() in the first step of a static graph; 1.13 in others too.
        may_be_quiet = p.graph != "static" or (IS_RECENT and step not in (0, p.resume))
        quiet = [may_be_quiet and maybe(0.5) for _ in range(count - 1)] + [False]
        used = [[heads() for _ in range(RANKS)] for _ in range(count)]
        used = [each[RANK] if p.graph == "dynamic" else always for each in used]
        if not IS_RECENT and any(quiet):  # PyTorch 1.13 forgets what was used under no_sync()
            used = [used[0]] * count
        p.steps.append(list(zip(quiet, used, strict=True)))
    # Rank 0 is the last to join, so it sees every step. DDP takes two to settle a sparse bucket.
    p.lengths = [5] + [r.randint(1 + p.sparse, 5) if p.join else 5 for _ in range(RANKS - 1)]
    # Under join() DDP itself scales what earlier passes left, and an overflow drops it.
    accumulates = any(not quiet for passes in p.steps for quiet, _ in passes[:-1])
    p.conserves = not (accumulates and ((p.join and p.divide) or p.overflow is not None))
    return p


class Net(nn.Module):
    def __init__(self, p):
        super().__init__()
        self.reentrant = p.checkpoint
        self.table = nn.Embedding(40, 24, sparse=p.sparse)
        self.filter = nn.Conv2d(2, 2, 3, padding=1).to(memory_format=torch.channels_last)
        self.first, self.second = nn.Linear(24, 24), nn.Linear(24, 24)
        self.other = nn.Linear(24, 24, dtype=OTHER_TYPE if p.other_type else torch.float32)
        self.heads = nn.ModuleList([nn.Linear(24, 5), nn.Linear(24, 5)])
        if p.tied:
            self.second.weight = self.first.weight
        self.first.bias.requires_grad = not p.frozen
        if p.ignored:
            DDP._set_params_and_buffers_to_ignore_for_model(self, ["second.bias"])

    def trunk(self, values):
        return self.second(self.first(values).tanh()).tanh()

    def forward(self, ids, images, heads):
        values = self.table(ids) + self.filter(images).flatten(1)
        if self.reentrant is None:
            values = self.trunk(values)
        else:
            values = checkpoint(self.trunk, values, use_reentrant=self.reentrant)
        values = self.other(values.to(self.other.weight.dtype)).float()
        return sum(self.heads[head](values) for head in heads)


def clip(model):
    for parameter in model.parameters():
        if parameter.grad is not None:
            parameter.grad.mul_(0.75)


def train_step(p, step, model, optimizer, scaler):
    """Returns the unscaled gradients; None if the scaler has skipped them."""
    optimizer.zero_grad(set_to_none=p.set_to_none)
    for number, (quiet, heads) in enumerate(p.steps[step]):
        key = 10 * step + number
        inputs = torch.randint(40, (6,), generator=generator(key)), batch(key, 6, 2, 3, 4), heads
        with model.no_sync() if quiet else contextlib.nullcontext():
            loss = model(*inputs).square().mean()
            if (step, number, RANK) == (p.overflow, 0, 1):
                loss = loss * float("inf")
            (scaler.scale(loss) if scaler else loss).backward()
        if p.clips:
            clip(model)
    if p.evaluates and not p.join:
        with torch.no_grad():
            model(*inputs)

    if scaler is None:
        optimizer.step()
        return grads_of(model)
    scale = scaler.get_scale()
    scaler.step(optimizer)
    scaler.update()
    return grads_of(model) if scaler.get_scale() >= scale else None


def run(p, module, hooked):
    """Returns each step's gradients, and what the hook still owes after the last."""
    model = DDP(module, **p.settings)
    hook = gw.torch.attach(model, p.options) if hooked else None
    # Rounding to bf16 would let two runs drift apart. The ignored bias is no concern of DDP's.
    shared = [q for name, q in module.named_parameters() if name != "second.bias" or not p.ignored]
    optimizer = torch.optim.SGD(shared, 0.1 if p.exact and not p.other_type else 0)
    scaler = torch.amp.GradScaler(DEVICE, 256, growth_interval=2) if p.scales else None

    results = []
    with model.join(divide_by_initial_world_size=p.divide, enable=p.join):
        for step in range(p.lengths[RANK]):
            if step == p.resume:
                model = None
                model = DDP(module, **p.settings)
                if hooked:
                    state, hook = hook.state_dict(), gw.torch.attach(model, p.options)
                    hook.load_state_dict(state)
            scale = scaler.get_scale() if scaler else 1
            results.append(train_step(p, step, model, optimizer, scaler))
            if p.ignored:
                module.second.bias.grad = None
                (results[-1] or {}).pop("second.bias", None)
    if not hooked or p.exact:
        return results, {}

    if p.options == "staleness=1":
        scale = scaler.get_scale() if scaler else 1
        owed = grads_of(model) if hook.drain() else {}
    else:
        owed = {name: hook.residual(name) for name in hook._model.names}
    return results, {name: values / scale for name, values in owed.items()}


def total(results):
    sums = {}
    for grads in filter(None, results):
        for name, gradient in grads.items():
            sums[name] = sums.get(name, 0) + (
                gradient.to_dense() if gradient.is_sparse else gradient
            )
    return sums


@pytest.mark.parametrize("seed", SEEDS)
def test_program(seed):
    p = draw(seed)
    print(p)
    torch.manual_seed(seed)
    module = Net(p)
    expected, _ = run(p, copy.deepcopy(module), hooked=False)
    actual, owed = run(p, module, hooked=True)

    for grads in filter(None, actual[: min(p.lengths)]):
        assert_same_on_all_ranks(grads)
    assert [grads is None for grads in actual] == [grads is None for grads in expected]
    if p.exact:
        assert_near(list(filter(None, actual)), list(filter(None, expected)))
    elif RANK == 0 and p.conserves:
        wanted, got = total(expected), total([*actual, owed])
        assert_near({name: got[name].to(wanted[name].dtype) for name in wanted}, wanted)
