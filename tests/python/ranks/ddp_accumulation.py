"""The hook beside plain DDP: gradients that build up over several passes."""

import contextlib

import pytest
import torch
from torch import nn
from torch.nn.parallel import DistributedDataParallel as DDP
from twins import (
    LOSSLESS,
    RANK,
    RANKS,
    Branches,
    Ledger,
    _process_group,  # noqa: F401
    assert_near,
    assert_same_on_all_ranks,
    batch,
    compare,
    either_path,
    error,
    gradients,
    grads_of,
    steps,
    twins,
)

import gradweave as gw

CODECS = ["1bit", "2bit", "4bit", "8bit", "16bit", "drive", "fp16", "bf16"]
CODECS += ["topk", "randk ratio=0.1"]


@pytest.mark.parametrize("codec", CODECS)
@pytest.mark.parametrize("passes", [4, 32] if RANKS == 2 else [4])
def test_accumulation_has_the_error_of_one_exchange(codec, passes):
    def accumulate(model, quietly):
        for number in range(passes):
            with model.no_sync() if quietly and number < passes - 1 else contextlib.nullcontext():
                result = gradients(model, batch(number, 16, 128), keep=True)
        return result

    torch.manual_seed(0)
    module = nn.Linear(128, 64)
    plain, hooked, _ = twins(module, f"codec={codec}")
    _, once, _ = twins(module, f"codec={codec}")
    exact = accumulate(plain, False)
    assert error(accumulate(hooked, False), exact) <= 1.1 * error(accumulate(once, True), exact)


def replace_grads(model):
    for parameter in model.parameters():
        parameter.grad = parameter.grad.clone()


def add_own_term(model):
    for parameter in model.parameters():
        parameter.grad.data.add_(RANK * 1e-3)


@pytest.mark.parametrize("as_view", [False, True])
@pytest.mark.parametrize(
    "between",
    [
        lambda model: nn.utils.clip_grad_norm_(model.parameters(), 0.5),
        lambda model: model.module.bias.grad.zero_(),
        replace_grads,
        add_own_term,
    ],
)
def test_gradients_may_be_changed_between_passes(as_view, between):
    def program(model):
        for step in range(12):
            result = gradients(model, batch(step, 16, 128), keep=True)
            between(model)
        return result

    torch.manual_seed(0)
    compare(program, nn.Linear(128, 64), LOSSLESS, gradient_as_bucket_view=as_view)
    plain, hooked, _ = twins(nn.Linear(128, 64), "codec=drive", gradient_as_bucket_view=as_view)
    coded = program(hooked)
    assert error(coded, program(plain)) < 1.2
    assert_same_on_all_ranks(coded)


@pytest.mark.parametrize("shift", [1, 128, 4093])
def test_kept_gradients_that_differ_only_in_their_order_are_averaged(shift):
    def program(model):
        gradients(model, batch(0, 16, 128))
        kept = model.module.weight.grad
        kept.copy_(kept.roll(RANK * shift))
        return gradients(model, batch(1, 16, 128), keep=True)

    compare(program, nn.Linear(128, 64), LOSSLESS)


@either_path
def test_only_one_rank_clears_its_gradients(options):
    compare(steps((8, 300), keep=RANK > 0), Branches(), options)


def test_stale_accumulation_delivers_each_pass_once():
    plain, hooked, hook = twins(Branches(), "staleness=2")
    expected, late = (steps((8, 300), count=6, keep=True)(model) for model in (plain, hooked))
    assert_near(late[2:], expected[:-2])
    assert hook.drain()
    assert_near({n: late[-1][n] + rest for n, rest in grads_of(hooked).items()}, expected[-1])


@pytest.mark.parametrize(("feedback", "noise"), [("off", 1.2), ("auto", 1.5)])
def test_gradients_cleared_after_a_quiet_pass_are_not_coded(feedback, noise):
    plain, hooked, _ = twins(nn.Linear(128, 64), f"codec=drive feedback={feedback}")
    for model in plain, hooked:
        gradients(model, batch(0, 16, 128), scale=1000)
        with model.no_sync():
            gradients(model, batch(1, 16, 128), keep=True)
        model.zero_grad(set_to_none=False)
        gradients(model, batch(2, 16, 128), keep=True)
    assert error(grads_of(hooked), grads_of(plain)) < noise


@either_path
def test_no_sync_and_unused_parameters(options):
    def program(model):
        results = []
        for step, heads in enumerate([(0, 1), (RANK % 2,), (0,), (1,)]):
            with model.no_sync():
                gradients(model, batch(step, 8, 300), heads[:1])
            results.append(gradients(model, batch(9 + step, 8, 300), heads, keep=True))
        return results

    hook = compare(program, Branches(), options, find_unused_parameters=True)
    assert hook.counters()["steps"] == 4


@pytest.mark.parametrize("as_view", [False, True])
def test_unused_parameter_loses_no_update(as_view):
    settings = {"find_unused_parameters": True, "gradient_as_bucket_view": as_view}
    plain, hooked, hook = twins(Branches(), "codec=1bit", **settings)
    ledger = Ledger()
    for step, heads in enumerate([(0, 1), (0,), (0,), (RANK % 2,), (0,), (0,)]):
        inputs = batch(step, 8, 300), heads
        ledger.add(gradients(plain, *inputs), gradients(hooked, *inputs))
        ledger.check(hook)


def test_what_was_deferred_never_makes_an_f16_overflow():
    module = nn.ModuleList([nn.Linear(1, 1, bias=False, dtype=torch.float16) for _ in range(2)])
    module.forward = lambda head: module[head].weight.float().sum() * 40000
    model = DDP(module, find_unused_parameters=True)
    hook = gw.torch.attach(model, "staleness=2")
    delivered = []
    for head in 0, 0, 1, 1, 0, 1, 1:
        model.zero_grad(set_to_none=True)
        model(head).backward()
        delivered.append(grads_of(model).get("0.weight", torch.zeros(1)).item())
    while hook.drain():
        delivered.append(grads_of(model).get("0.weight", torch.zeros(1)).item())
    assert sum(delivered) == pytest.approx(3 * 40000, rel=1e-3)


def test_drain_delivers_what_was_deferred_and_spares_the_unused():
    plain, hooked, hook = twins(Branches(), "staleness=1", find_unused_parameters=True)
    exact = gradients(plain, batch(0, 8, 300), (0,))
    gradients(hooked, batch(0, 8, 300), (0,))
    assert hook.drain()
    assert_near(grads_of(hooked), exact)

    gradients(hooked, batch(0, 8, 300), (0,))
    assert "heads.0.weight" not in gradients(hooked, batch(1, 8, 300), (1,))
    assert hook.drain()
    assert_near({0: grads_of(hooked)["heads.0.weight"]}, {0: exact["heads.0.weight"]})
