"""One model under DDP's own averaging and under the hook, for the suites that compare them."""

import copy
import inspect
import io
import itertools
import os
import sys
from datetime import timedelta
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel as DDP
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import gradweave as gw

RANK, RANKS = gw.world().rank, gw.world().size
FOLDER = Path(os.environ["FOLDER"])
DEVICE = os.environ.get("DEVICE", "cpu")  # see real_gpu.py
ON_GPU = DEVICE != "cpu" or "emulated_gpu" in sys.modules

# It passes f32 unchanged, so the hook does all that it does for a codec and must still equal DDP.
LOSSLESS = "codec=32bit"
IS_RECENT = hasattr(torch.amp, "GradScaler")
OTHER_TYPE = torch.bfloat16 if IS_RECENT else torch.float64  # that Gloo takes
recent = pytest.mark.skipif(not IS_RECENT, reason="PyTorch 1 lacks it, or has it on GPUs only")
either_path = pytest.mark.parametrize("options", ["", LOSSLESS])


def ddp_takes(setting):
    return setting in inspect.signature(DDP).parameters


def needs(setting):
    return pytest.mark.skipif(not ddp_takes(setting), reason=f"this DDP has no {setting}")


@pytest.fixture(scope="module", autouse=True)
def _process_group():
    gw.torch.init_process_group()
    yield
    dist.destroy_process_group()


def generator(step):
    return torch.Generator().manual_seed(RANKS * step + RANK)


def batch(step, *shape):
    return torch.randn(shape, generator=generator(step))


def perceptron(*widths):
    layers = [[nn.Linear(a, b), nn.ReLU()] for a, b in itertools.pairwise(widths)]
    return nn.Sequential(*[layer for pair in layers for layer in pair][:-1])


def convolution():
    layers = nn.Sequential(nn.Conv2d(3, 8, 3), nn.Conv2d(8, 4, 3))
    return layers.to(memory_format=torch.channels_last)


class Branches(nn.Module):
    """Has a tied, a frozen and two optional layers. DDP's second layout has several buckets."""

    def __init__(self):
        super().__init__()
        self.trunk = perceptron(300, 300, 300, 300)
        self.trunk[4].weight = self.trunk[2].weight
        self.trunk[0].bias.requires_grad = False
        self.heads = nn.ModuleList([nn.Linear(300, 9), nn.Linear(300, 9)])

    def forward(self, inputs, heads=(0, 1)):
        features = self.trunk(inputs)
        return sum(self.heads[head](features) for head in heads)


def twins(module, options="", scaler=None, **settings):
    settings = {"bucket_cap_mb": 0.1} | settings
    plain, hooked = (DDP(copy.deepcopy(module), **settings) for _ in range(2))
    return plain, hooked, gw.torch.attach(hooked, options, scaler=scaler)


def grads_of(model):
    named = model.module.named_parameters()
    return {name: p.grad.detach().to("cpu", copy=True) for name, p in named if p.grad is not None}


def gradients(model, *inputs, scale=1.0, keep=False):
    if not keep:
        model.zero_grad(set_to_none=True)
    (model(*inputs).square().mean() * scale).backward()
    return grads_of(model)


def assert_equal(actual, expected):
    assert_close(actual, expected, rtol=0, atol=0)


def assert_near(actual, expected):
    """Gradients by name, or lists of such, up to the order of the sum in each one's type."""
    if isinstance(expected, list):
        for one, other in zip(actual, expected, strict=True):
            assert_near(one, other)
        return
    assert actual.keys() == expected.keys()
    for name, wanted in expected.items():
        assert actual[name].layout == wanted.layout
        got, wanted = (t.to_dense() if t.is_sparse else t for t in (actual[name], wanted))
        size = torch.cat([wanted.abs().flatten().nan_to_num(0, 0), torch.zeros(1)]).max().item()
        share = 0.03 if wanted.element_size() == 2 else 2e-5
        says = {"msg": lambda text, name=name: f"{name}: {text}"}
        assert_close(got, wanted, rtol=0, atol=share * size, equal_nan=True, **says)


def assert_same_on_all_ranks(grads):
    for name, gradient in grads.items():
        dense = gradient.to_dense() if gradient.is_sparse else gradient
        bits = gw.allgather(dense.reshape(1, -1).contiguous().view(torch.uint8))
        assert (bits == bits[0]).all(), name


def compare(program, module, options, **settings):
    """Runs `program(model)`, which returns gradients, without and with the hook."""
    plain, hooked, hook = twins(module, options, **settings)
    expected = program(plain)
    assert_near(program(hooked), expected)
    assert hook.counters()["steps"] > 0
    return hook


def error(actual, expected):
    """Over all parameters together, as a share of the true norm."""
    one, other = (torch.cat([g[n].flatten().float() for n in expected]) for g in (actual, expected))
    return ((one - other).norm() / other.norm()).item()


class Ledger:
    """What DDP's own averaging has delivered, less what the hook has."""

    def __init__(self):
        self.owed = {}

    def add(self, exact, coded, scale=1.0):
        assert exact.keys() == coded.keys()
        for name in exact:
            self.owed[name] = self.owed.get(name, 0) + (exact[name] - coded[name]) / scale

    def check(self, hook, scale=1.0):
        assert max(owed.abs().max() for owed in self.owed.values()) > 1e-3
        residuals = {name: hook.residual(name) / scale for name in self.owed}
        assert_close(residuals, self.owed, rtol=0, atol=1e-6)


def steps(shape, *rest, count=3, **keywords):
    return lambda m: [gradients(m, batch(s, *shape), *rest, **keywords) for s in range(count)]


class Lookup(nn.Module):
    def __init__(self, kind):
        super().__init__()
        self.table, self.head = kind(50, 8, sparse=True), nn.Linear(8, 3)

    def forward(self, ids):
        return self.head(self.table(ids))


def ids(step):
    """Of another length on each rank; in step 1, none on rank 0."""
    count = 0 if (step, RANK) == (1, 0) else 3 + 4 * RANK + step
    return torch.randint(50, (count, 2), generator=generator(step))


class Twice(nn.Module):
    """Comes to one layer in two reentrant passes."""

    def __init__(self):
        super().__init__()
        self.first, self.shared = nn.Linear(200, 200), nn.Linear(200, 200)

    def forward(self, inputs):
        hidden = checkpoint(self.shared, self.first(inputs), use_reentrant=True)
        return checkpoint(self.shared, hidden.relu(), use_reentrant=True)


def impatient_group():
    return dist.new_group(timeout=timedelta(seconds=20))


def scaled_steps(model, scaler, count, first=0):
    """Yields each step's unscaled gradients, or None for step 1, which overflows on rank 0."""
    optimizer = torch.optim.SGD(model.parameters(), 0)
    for step in range(first, first + count):
        optimizer.zero_grad()
        loss = model(batch(step, 8, 300)).square().mean()
        scaler.scale(loss * (float("inf") if (step, RANK) == (1, 0) else 1)).backward()
        scale = scaler.get_scale()
        scaler.step(optimizer)
        scaler.update()
        yield None if scaler.get_scale() < scale else grads_of(model), scale


def grad_scaler():
    return torch.amp.GradScaler(DEVICE, init_scale=1024, growth_interval=2)


def through_a_file(state):
    torch.save(state, file := io.BytesIO())
    file.seek(0)
    return torch.load(file, weights_only=True)


def rank_0s(state):
    dist.broadcast_object_list(box := [state])
    return box[0]


def by_file(old, new):
    old.save(FOLDER / "resume")
    new.load(FOLDER / "resume")


def by_own_dicts(old, new):
    new.load_state_dict(through_a_file(old.state_dict()))


def by_rank_0s_dict(old, new):
    new.load_state_dict(rank_0s(old.state_dict() if RANK == 0 else None))


def pickled(model):
    torch.save(model, file := io.BytesIO())
    assert b"gradweave" not in file.getvalue()
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)
