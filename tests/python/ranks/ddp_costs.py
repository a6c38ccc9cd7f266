"""What the hook adds to a steady step, counted in tensor operations, calls and copied bytes."""

import json
import sys
from collections import Counter
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks.debugging_hooks import noop_hook
from torch.nn.parallel import DistributedDataParallel as DDP
from torch.utils._python_dispatch import TorchDispatchMode
from twins import FOLDER, ON_GPU, RANK, _process_group, batch, perceptron, recent  # noqa: F401

import gradweave as gw

PACKAGE = str(Path(gw.__file__).parent)

pytestmark = pytest.mark.skipif(ON_GPU, reason="a GPU packs tensors of any size")
either_layout = pytest.mark.parametrize("as_view", [False, True])


def steady_loss(module, options, as_view, *, set_to_none=True, engine=None):
    """Of the fourth step; DDP rebuilds its buckets in the second. No options mean no exchange."""
    model = DDP(module, gradient_as_bucket_view=as_view)
    if options is None:
        model.register_comm_hook(None, noop_hook)
    else:
        gw.torch.attach(model, options, engine=engine)
    inputs = batch(0, 2, module[0].in_features)
    for _ in range(3):
        model(inputs).sum().backward()
        model.zero_grad(set_to_none=set_to_none)
    return model, model(inputs).sum()


class Operations(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.counts = Counter()

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        if not function.is_view:
            self.counts[function.overloadpacket.__name__] += 1
        return function(*args, **(kwargs or {}))


@recent
@either_layout
@pytest.mark.parametrize(
    ("options", "set_to_none", "added"),
    [
        ("codec=none", False, {}),
        ("codec=drive", True, {}),
        # Only their values tell zeroed gradients from accumulated ones.
        ("codec=drive", False, {"_foreach_norm": 1, "stack": 1}),
    ],
)
def test_no_tensor_is_made_or_copied(options, set_to_none, added, as_view):
    def operations(options):
        _model, loss = steady_loss(perceptron(*[8] * 6), options, as_view, set_to_none=set_to_none)
        with Operations() as mode:
            loss.backward()
        return mode.counts

    assert operations(options) - operations(None) == added


class Skipping(nn.Module):
    def __init__(self, layers):
        super().__init__()
        self.used, self.unused = (perceptron(*[4] * (layers + 1)) for _ in range(2))

    def forward(self, inputs):
        return self.used(inputs)


@recent
@pytest.mark.parametrize(
    ("options", "passes", "dtype", "unused"),
    [
        ("codec=drive", 1, torch.float32, True),
        ("codec=drive", 2, torch.float32, False),
        ("codec=drive staleness=2", 1, torch.float32, False),
        ("codec=drive staleness=1", 2, torch.bfloat16, False),
        ("codec=drive period=2", 1, torch.float32, False),
    ],
)
def test_operations_do_not_grow_with_the_parameters(options, passes, dtype, unused):
    """On a GPU each would be a launch or a wait. Making an empty tensor is neither."""

    def operations(layers, options):
        module = Skipping(layers).to(dtype)
        model = DDP(module if unused else module.used, find_unused_parameters=unused)
        if options is None:
            model.register_comm_hook(None, noop_hook)
        else:
            gw.torch.attach(model, options)
        optimizer = torch.optim.AdamW(model.parameters(), fused=True)
        for step in range(6):
            with Operations() as mode:
                optimizer.zero_grad()
                for _ in range(passes):
                    model(batch(step, 2, 4).to(dtype)).sum().backward()
                nn.utils.clip_grad_norm_(model.parameters(), 1e-3, foreach=True)
                optimizer.step()
        return Counter({name: n for name, n in mode.counts.items() if "empty" not in name})

    few, more = (operations(layers, options) - operations(layers, None) for layers in (2, 5))
    assert more == few


@either_layout
@pytest.mark.parametrize(("options", "each"), [("codec=none", 0), ("codec=drive", 1)])
def test_a_parameter_costs_at_most_one_call(options, each, as_view):
    def calls(layers):
        _model, loss = steady_loss(perceptron(*[4] * (layers + 1)), options, as_view)
        found = []

        def note(frame, event, _argument):
            if event in ("call", "c_call") and frame.f_code.co_filename.startswith(PACKAGE):
                found.append(event)

        sys.setprofile(note)
        try:
            loss.backward()
        finally:
            sys.setprofile(None)
        return len(found)

    few = calls(2)
    assert few > 0
    assert calls(52) - few == 100 * each


@either_layout
def test_the_library_copies_only_the_small_tensors_that_it_packs(as_view):
    module, trace = perceptron(256, 256, 300, 3), FOLDER / "costs.json"
    with gw.Engine(options=f"trace={trace}") as engine:
        _model, loss = steady_loss(module, "codec=drive", as_view, engine=engine)
        loss.backward()
    if RANK == 0:
        events = json.loads(trace.read_text())["traceEvents"]
        copies = [e["args"] for e in events if e["name"].startswith("copy ") and e["pid"] == 1]
        small = sum(4 * p.numel() for p in module.parameters() if 4 * p.numel() < 256 << 10)
        assert sum(copy["bytes"] for copy in copies if copy["step"] == 3) == 2 * small
