"""The hook beside plain DDP: backward passes of other kinds."""

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel as DDP
from twins import (
    RANK,
    Branches,
    _process_group,  # noqa: F401
    assert_near,
    batch,
    compare,
    either_path,
    gradients,
    grads_of,
    impatient_group,
    perceptron,
    recent,
    steps,
    twins,
)


@either_path
@pytest.mark.filterwarnings("ignore:Using backward.. with create_graph")
def test_penalties_retained_graphs_and_evaluation(options):
    def program(model):
        results = []
        for step in range(3):
            with torch.no_grad():
                model(batch(step, 4, 6))
            loss = model(batch(step, 4, 6)).square().mean()
            slopes = torch.autograd.grad(loss, list(model.parameters()), create_graph=True)
            (loss + sum(slope.square().sum() for slope in slopes)).backward(retain_graph=True)
            results.append(grads_of(model))
        return [*results, gradients(model, batch(9, 4, 6))]

    compare(program, perceptron(6, 6, 2), options)


@either_path
def test_two_models_in_one_pass(options):
    results = []
    makers, critics = (twins(perceptron(6, 6, 6), options)[:2] for _ in range(2))
    for maker, critic in zip(makers, critics, strict=True):
        for step in range(3):
            maker.zero_grad()
            critic(maker(batch(step, 4, 6))).square().mean().backward()
        results.append([grads_of(maker), grads_of(critic)])
    assert_near(*results[::-1])


@either_path
def test_two_groups_in_another_order_on_each_rank(options):
    results = []
    settings = {"find_unused_parameters": True}  # or DDP's own rebuilding of buckets would hang
    pairs = [
        twins(nn.Linear(6, 2), options, process_group=impatient_group(), **settings)[:2]
        for _ in range(2)
    ]
    for models in zip(*pairs, strict=True):
        for step in range(2):
            sum(model(batch(step, 4, 6)).sum() for model in models[:: 1 if RANK else -1]).backward()
        results.append([grads_of(model) for model in models])
    assert_near(*results[::-1])


@either_path
def test_a_collective_of_the_program_after_one_ranks_last_bucket(options):
    group = impatient_group()

    class Network(nn.Module):
        def __init__(self):
            super().__init__()
            self.stem, self.head = nn.Linear(6, 6), nn.Linear(6, 2)

        def forward(self, inputs):
            hidden = (self.stem(inputs) if RANK else inputs.requires_grad_()).clone()
            hidden.register_hook(lambda grad: dist.all_reduce(grad.clone(), group=group))
            return self.head(hidden)

    compare(steps((4, 6)), Network(), options, find_unused_parameters=True)


def adversarial_steps(model, count, **settings):
    """As a GAN's critic has them: its own pass, and the generator's, which it drops."""
    optimizer = torch.optim.SGD(model.parameters(), 0.01, **settings)
    for step in range(count):
        gradients(model, batch(step, 4, 6))
        optimizer.step()
        gradients(model, batch(step, 4, 6), scale=-1, keep=True)


@pytest.mark.parametrize("settings", [{}, pytest.param({"fused": True}, marks=recent)])
def test_staleness_refuses_a_program_that_drops_passes(settings):
    with pytest.raises(RuntimeError, match=r"run such passes under no_sync\(\)"):
        adversarial_steps(twins(nn.Linear(6, 2), "staleness=1")[1], 5, **settings)
    adversarial_steps(twins(nn.Linear(6, 2), "codec=drive")[1], 5)


@pytest.mark.parametrize(("options", "first_scale"), [("staleness=8", 1), ("staleness=2", 0)])
def test_accumulating_on_a_result_of_zeros_is_no_dropped_pass(options, first_scale):
    plain, model, hook = twins(nn.Linear(6, 2), options)
    optimizer = torch.optim.SGD(model.parameters(), 0)
    delivered, expected = 0, 0
    for step in range(10):
        for net in plain, model:
            gradients(net, batch(step, 4, 6), scale=first_scale)
            gradients(net, batch(step, 4, 6), keep=True)
        optimizer.step()
        delivered += grads_of(model)["bias"]
        expected += grads_of(plain)["bias"]
    assert hook.drain()
    torch.testing.assert_close(delivered + grads_of(model)["bias"], expected)


def test_a_bad_batch_that_the_program_skips_does_not_come_late():
    _, model, _ = twins(nn.Linear(6, 2), "staleness=1")
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    for step in range(6):
        gradients(model, batch(step, 4, 6) * (float("nan") if step == 2 else 1))
        if step != 2:
            optimizer.step()
    assert model.module.weight.isfinite().all()


@recent
@either_path
def test_manual_finalization(options):
    if not hasattr(DDP, "finalize_backward"):
        pytest.skip("this DDP has none")

    def program(model):
        model.require_manual_backward_finalization = True
        for step in range(3):
            model(batch(step, 8, 300)).square().mean().backward()
            model.finalize_backward()
        return grads_of(model)

    compare(program, Branches(), options)
