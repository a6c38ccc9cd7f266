"""The hook beside plain DDP: torch.compile, its Python reducer and compiled autograd."""

import contextlib
import copy

import pytest
import torch
from torch import nn
from torch.nn.parallel import DistributedDataParallel as DDP
from twins import (
    RANKS,
    Branches,
    Ledger,
    Twice,
    _process_group,  # noqa: F401
    assert_near,
    batch,
    compare,
    either_path,
    grad_scaler,
    gradients,
    grads_of,
    ids,
    perceptron,
    recent,
    scaled_steps,
    steps,
    twins,
)

import gradweave as gw

slow = pytest.mark.skipif(RANKS > 2, reason="every rank compiles for ten seconds; two suffice")


@recent
@either_path
@pytest.mark.parametrize("outside", [False, True])
def test_torch_compile(options, outside):
    def make(module):
        if outside:
            return torch.compile(DDP(module, bucket_cap_mb=1), backend="aot_eager")
        return DDP(torch.compile(module, backend="aot_eager"), bucket_cap_mb=1)

    module = perceptron(300, 600, 600, 600, 4)
    plain, hooked = (make(copy.deepcopy(module)) for _ in range(2))
    gw.torch.attach(hooked, options)
    assert_near(*(steps((8, 300), keep=True)(model) for model in (hooked, plain)))


@recent
@either_path
def test_backward_inside_a_compiled_function(options):
    def program(model):
        torch._dynamo.reset()
        backward = torch.compile(lambda loss: loss.backward(), backend="eager")
        for step in range(3):
            backward(model(batch(step, 8, 300)).square().mean())
        return grads_of(model)

    with torch._dynamo.config.patch(fail_on_recompile_limit_hit=True):
        compare(program, perceptron(300, *range(9, 19)), options)


def compiled_autograd():
    return torch._dynamo.compiled_autograd._enable(torch.compile(backend="eager"))


@slow
@recent
def test_grad_scaler_under_compiled_autograd():
    torch._dynamo.reset()
    with torch._dynamo.config.patch(optimize_ddp="python_reducer"):
        plain, hooked, hook = twins(nn.Linear(300, 9), "codec=1bit")
        runs = [scaled_steps(model, grad_scaler(), 4, first=2) for model in (plain, hooked)]
        with compiled_autograd():
            exact, coded = map(list, runs)
    ledger = Ledger()
    for (wanted, _), (got, _) in zip(exact, coded, strict=True):
        ledger.add(wanted, got)
    ledger.check(hook, 2048)

    plain, hooked, hook = twins(nn.Linear(300, 9), "codec=1bit")
    ledger = Ledger()
    for step in range(2):
        ledger.add(*(gradients(model, batch(step, 8, 300)) for model in (plain, hooked)))
    ledger.check(hook)


@recent
@either_path
@pytest.mark.parametrize(
    ("heads", "compiled"), [((0,), False), ((0, 1), False), pytest.param((0,), True, marks=slow)]
)
def test_python_reducer_and_compiled_autograd(options, heads, compiled):
    def program(model):
        torch._dynamo.reset()
        for step in range(3):
            loss = model(batch(step, 8, 300), heads).square().mean()
            with compiled_autograd() if compiled else contextlib.nullcontext():
                loss.backward()
        return grads_of(model)

    with torch._dynamo.config.patch(optimize_ddp="python_reducer"):
        compare(program, Branches(), options)


@recent
@either_path
def test_python_reducer_with_sparse_and_reentrant_layers(options):
    """That reducer cannot average sparse gradients by itself, so the usual one is the peer."""
    module = nn.Sequential(nn.Embedding(50, 200, sparse=True), Twice())
    plain = DDP(copy.deepcopy(module), static_graph=True)
    with torch._dynamo.config.patch(optimize_ddp="python_reducer"):
        hooked = DDP(module)
    gw.torch.attach(hooked, options)
    assert_near(*([gradients(m, ids(step)) for step in (2, 3)] for m in (hooked, plain)))


@recent
def test_python_reducer_leaves_with_its_model():
    module = nn.Linear(6, 2)
    expected = gradients(DDP(copy.deepcopy(module)), batch(0, 4, 6))
    with torch._dynamo.config.patch(optimize_ddp="python_reducer"):
        for _ in range(2):
            model = DDP(module)
            hook = gw.torch.attach(model)
            assert_near(gradients(model, batch(0, 4, 6)), expected)
            hook.close()
