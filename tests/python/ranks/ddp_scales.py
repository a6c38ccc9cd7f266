"""The hook beside plain DDP: infinities and loss scales."""

import time

import pytest
import torch
from torch import nn
from twins import (
    DEVICE,
    LOSSLESS,
    RANK,
    Branches,
    Ledger,
    _process_group,  # noqa: F401
    assert_near,
    batch,
    compare,
    grad_scaler,
    gradients,
    grads_of,
    impatient_group,
    recent,
    scaled_steps,
    twins,
)

import gradweave as gw


def spoil_one_bias(model):
    handle = model.module.heads[1].bias.register_hook(lambda grad: grad / RANK)
    result = gradients(model, batch(0, 8, 300))
    handle.remove()
    return result


@pytest.mark.parametrize(
    ("options", "as_view"), [("", False), ("", True), ("codec=1bit", False), ("codec=topk", False)]
)
def test_an_infinity_stays_in_its_parameter(options, as_view):
    """As a program needs that goes on with nan_to_num(), or that has two optimizers."""
    hook = compare(spoil_one_bias, Branches(), options, gradient_as_bucket_view=as_view)
    assert not hook.residual("trunk.0.weight").any()


def test_an_infinity_spoils_all_where_the_own_gradients_are_gone():
    _, model, _ = twins(Branches(), "codec=1bit", gradient_as_bucket_view=True)
    assert all(gradient.isnan().all() for gradient in spoil_one_bias(model).values())


class OwnScaler:
    scale = 1024.0

    def get_scale(self):
        return self.scale


def test_overflow_keeps_residuals_and_a_new_scale_rescales_them():
    scaler = OwnScaler()
    plain, hooked, hook = twins(Branches(), "codec=1bit", scaler)
    ledger = Ledger()
    for step in range(4):
        inputs, scale = batch(step, 8, 300), scaler.scale
        if step == 1:
            spoiled = gradients(hooked, inputs, scale=float("inf") if RANK == 1 else scale)
            assert not any(gradient.isfinite().all() for gradient in spoiled.values())
            scaler.scale /= 2
        else:
            ledger.add(*(gradients(model, inputs, scale=scale) for model in (plain, hooked)), scale)
        ledger.check(hook, scale)


def test_drain_delivers_at_the_current_scale():
    scaler = OwnScaler()
    plain, hooked, hook = twins(Branches(), "staleness=1", scaler)
    gradients(hooked, batch(0, 8, 300), scale=scaler.scale)
    scaler.scale /= 2
    assert hook.drain()
    assert_near(grads_of(hooked), gradients(plain, batch(0, 8, 300), scale=scaler.scale))


@recent
@pytest.mark.parametrize("static", [False, True])
def test_grad_scaler_is_found(static):
    plain, hooked, hook = twins(Branches(), "codec=1bit", static_graph=static)
    runs = [scaled_steps(model, grad_scaler(), 6) for model in (plain, hooked)]
    ledger, scales = Ledger(), []
    for (exact, _), (coded, scale) in zip(*runs, strict=True):
        assert (exact is None) == (coded is None)
        if exact is not None:
            ledger.add(exact, coded)
        ledger.check(hook, scale)
        scales.append(scale)
    assert scales == [1024, 1024, 512, 512, 1024, 1024]

    ledger.add(*(gradients(model, batch(9, 8, 300)) for model in (plain, hooked)))
    ledger.check(hook)


def cut_in_two(model, scaler, step):
    outputs = model(batch(step, 8, 300))
    rest = outputs.detach().requires_grad_()
    scaler.scale(rest.square().mean()).backward()
    outputs.backward(rest.grad)


def dummy_on_one_rank(model, scaler, step):
    loss = model(batch(step, 8, 300)).square().mean()
    (loss * 0 if RANK == 1 else scaler.scale(loss)).backward()


@recent
@pytest.mark.parametrize("odd_pass", [cut_in_two, dummy_on_one_rank])
def test_a_pass_that_bypasses_the_scaler_keeps_its_scale(odd_pass):
    def program(model):
        scaler, optimizer = grad_scaler(), torch.optim.SGD(model.parameters(), 0)
        yield next(scaled_steps(model, scaler, 1))
        for step in range(4):
            optimizer.zero_grad()
            odd_pass(model, scaler, step)
            scale = scaler.get_scale()
            scaler.step(optimizer)
            scaler.update()
            yield grads_of(model), scale

    plain, hooked, hook = twins(Branches(), "codec=1bit", process_group=impatient_group())
    ledger = Ledger()
    for (exact, _), (coded, scale) in zip(program(plain), program(hooked), strict=True):
        ledger.add(exact, coded)
        ledger.check(hook, scale)


@recent
@pytest.mark.parametrize("options", ["staleness=1", "staleness=3", "staleness=2 lag=bounded"])
@pytest.mark.parametrize("spoiled", [4, 5])
def test_a_stale_overflow_in_accumulation_costs_one_update(options, spoiled):
    _, model, _ = twins(nn.Linear(6, 2), options, process_group=impatient_group())
    scaler, optimizer = (
        torch.amp.GradScaler(DEVICE, 1024),
        torch.optim.SGD(model.parameters(), 0.01),
    )
    for number in range(20):
        time.sleep(0.01 * RANK)
        loss = model(batch(number, 4, 6)).square().mean()
        scaler.scale(loss * (float("inf") if number == spoiled else 1)).backward()
        if number % 2:
            scaler.step(optimizer)
            scaler.update()
            optimizer.zero_grad()
    assert scaler.get_scale() == 512


@recent
def test_grad_scaler_under_join():
    def program(model):
        with model.join():
            results = list(scaled_steps(model, grad_scaler(), 6 if RANK == 0 else 1, first=2))
        return [grads for grads, _ in results]

    compare(program, Branches(), LOSSLESS)


def test_own_scaler_under_join():
    scaler = OwnScaler()
    plain, hooked, hook = twins(Branches(), "codec=1bit", scaler)
    results = []
    for model in plain, hooked:
        results.append([])
        with model.join():
            for step in range(4 if RANK == 0 else 1):
                scaler.scale = 2.0**step
                grads = gradients(model, batch(step, 8, 300), scale=scaler.scale)
                results[-1].append(grads["heads.0.weight"] / scaler.scale)
    owed = gw.broadcast(sum(results[0]) - sum(results[1]))
    torch.testing.assert_close(hook.residual("heads.0.weight") / 8, owed, rtol=0, atol=1e-6)
