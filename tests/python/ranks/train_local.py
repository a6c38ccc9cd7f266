"""Local steps, beside a loop that does by hand what the hook should."""

import copy
import functools
from types import SimpleNamespace

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.algorithms.join import Join
from torch.distributed.optim import ZeroRedundancyOptimizer
from torch.nn.parallel import DistributedDataParallel as DDP
from training import (
    Net,
    Recipe,
    Trainer,
    adamw,
    by_norm,
    loss_of,
    mean,
    overflow_on_rank_0,
    sgd,
    trained,
    two,
    weights_of,
)
from twins import (
    DEVICE,
    IS_RECENT,
    RANK,
    RANKS,
    Lookup,
    _process_group,  # noqa: F401
    assert_equal,
    assert_near,
    assert_same_on_all_ranks,
    batch,
    by_file,
    by_own_dicts,
    by_rank_0s_dict,
    ids,
    pickled,
    recent,
)

import gradweave as gw

AVERAGES = "outer_lr=1 outer_momentum=0"


def averaged(weights):
    return {name: mean(values) for name, values in weights.items()}


def by_hand(trainer, steps, period, staleness=0, rate=1, momentum=0, take=Trainer.step):
    """The weights after each step of a trainer without DDP, and then their mean."""
    anchor, weights, due = weights_of(trainer.module), [], None
    velocity = dict.fromkeys(anchor, 0)
    for step in range(steps):
        now = take(trainer, step)
        if (step + 1) % period == 0:
            sent, due = now, step + staleness
        if step == due:
            for name, progress in averaged({n: anchor[n] - sent[n] for n in anchor}).items():
                velocity[name] = momentum * velocity[name] + progress
                anchor[name] = anchor[name] - rate * (progress + momentum * velocity[name])
            now = {name: anchor[name] + (now[name] - sent[name]) for name in anchor}
            trainer.module.load_state_dict(now)
        weights.append(now)
    return [*weights, averaged(weights[-1])]


def finish(trainer):
    trainer.hook.synchronize()
    assert trainer.hook.counters()["lag"] == 0
    assert_same_on_all_ranks(weights_of(trainer.module))
    return weights_of(trainer.module)


@pytest.mark.parametrize(
    ("outer", "recipe"),
    [
        ((4, 0, 1, 0), Recipe(passes=3)),
        ((4, 0, 1, 0), Recipe(adamw, given=True, passes=3, no_sync=True, reentrant=True)),
        ((3, 1, 0.7, 0.5), Recipe(two, clip=by_norm, settings={"static_graph": True})),
        ((1, 0, 0.9, 0.3), Recipe(two, given=True, settings={"gradient_as_bucket_view": True})),
        ((4, 2, 0.8, 0.3), Recipe(closure=True, heads=(RANK % 2,))),
    ],
)
def test_it_equals_the_loop_by_hand(outer, recipe):
    options = "period={} staleness={} outer_lr={} outer_momentum={}".format(*outer)
    trainer = Trainer(recipe, options)
    assert_near([*trainer.run(11), finish(trainer)], by_hand(Trainer(recipe), 11, *outer))
    assert trainer.hook.counters()["steps"] == 11
    assert trainer.hook.counters()["bytes_sent"] > 0


@recent
@pytest.mark.parametrize("optimizers", [two, functools.partial(adamw, fused=True)])
def test_a_step_that_one_ranks_scaler_skips_still_counts(optimizers):
    def take(trainer, step):
        weights = trainer.step(step, overflow_on_rank_0() if step in (0, 3) else 1)
        dist.barrier()
        return weights

    recipe = Recipe(optimizers, scales=True)
    trainer = Trainer(recipe, f"period=2 {AVERAGES} timeout=20s")
    weights = [take(trainer, step) for step in range(7)]
    assert_near([*weights, finish(trainer)], by_hand(Trainer(recipe), 7, 2, take=take))


@recent
def test_a_skipped_step_counts_through_a_wrapper():
    trainer = Trainer(Recipe(scales=True), "period=2 timeout=20s")
    (inner,) = trainer.optimizers
    wrapper = SimpleNamespace(inner=inner, param_groups=inner.param_groups, step=inner.step)
    trainer.optimizers = [wrapper]
    trainer.step(0, overflow_on_rank_0())
    assert trainer.hook.counters()["steps"] == 1


@recent
@pytest.mark.parametrize("reducer", ["ddp_optimizer", "python_reducer"])
def test_torch_compile(reducer):
    graphs = []
    torch._dynamo.reset()
    with torch._dynamo.config.patch(optimize_ddp=reducer):
        wrap = functools.partial(torch.compile, backend=lambda g, _: graphs.append(g) or g)
        weights = Trainer(Recipe(), f"period=2 {AVERAGES}", wrap).run(4)
    assert_near(weights, by_hand(Trainer(Recipe()), 4, 2)[:-1])
    assert len(graphs) == 1


def test_nothing_waits_between_exchanges_and_buffers_meet_at_the_end():
    module = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4))
    module[0].weight = nn.Parameter(torch.ones(4, 8)[:, ::2])
    model = DDP(module, find_unused_parameters=True)
    hook, (optimizer,) = gw.torch.attach(model, "period=9 codec=drive timeout=20s"), sgd(model)

    def run(steps):
        for step in steps:
            optimizer.zero_grad()
            model.require_backward_grad_sync = True  # as nanoGPT sets it
            (model(batch(step, 8, 4)).cpu() - batch(step + 9, 8, 4)).square().mean().backward()
            optimizer.step()

    run([0])
    for rank in range(RANKS):
        run(range(1, 8) if rank == RANK else [])
        dist.barrier()
    assert hook.counters()["bytes_sent"] == 0
    run([8])
    assert_same_on_all_ranks(weights_of(model))
    assert not torch.equal(mean(module[1].running_mean), module[1].running_mean)
    hook.synchronize()
    assert_same_on_all_ranks(dict(module.state_dict()))
    for duplicate in copy.deepcopy, pickled:
        (twin := duplicate(model))(batch(0, 8, 4)).square().sum().backward()
        assert_same_on_all_ranks({"grad": twin.module[1].weight.grad})


def test_sparse_gradients():
    module = Lookup(nn.Embedding)
    model, local = DDP(module), copy.deepcopy(module)
    gw.torch.attach(model, f"period=2 {AVERAGES}")
    for net in model, local:
        optimizer = torch.optim.SGD(net.parameters(), 0.5)
        for step in 2, 3:
            optimizer.zero_grad()
            net(ids(step).to(DEVICE)).square().mean().backward()
            optimizer.step()
    assert_near(weights_of(model), averaged(weights_of(local)))


@pytest.mark.parametrize("lengths", [(7, 2, 4), (0, 5, 3)])
@pytest.mark.parametrize("with_other_model", [False, True])
def test_join(lengths, with_other_model):
    def take(trainer, step):
        return trainer.step(step) if step < lengths[RANK] else weights_of(trainer.module)

    recipe, other = Recipe(passes=2), DDP(nn.Linear(4, 1))
    trainer = Trainer(recipe, "period=2 staleness=1 outer_lr=0.7 outer_momentum=0.5 timeout=20s")
    if with_other_model:  # which Join wants to have as many forward passes
        trainer.module.register_forward_hook(lambda _, given, __: other(given[0]).sum().backward())
    with Join([trainer.model, other][: 1 + with_other_model]):
        trainer.run(lengths[RANK])
    steps = max(lengths[:RANKS])
    wanted = by_hand(Trainer(recipe), steps, 2, 1, 0.7, 0.5, take)[-1]
    assert_near(weights_of(trainer.module), wanted)
    assert_same_on_all_ranks(weights_of(trainer.module))


def other_weights():
    return {name: values + 0.1 for name, values in weights_of(Net()).items()}


@pytest.mark.parametrize("steps_before", [0, 3])
def test_the_anchor_follows_weights_that_are_set(steps_before):
    recipe = Recipe(lambda module: [torch.optim.SGD(trained(module), 0.05)])
    trainer, plain = Trainer(recipe, "period=2 outer_lr=0.7 outer_momentum=0.5"), Trainer(recipe)
    trainer.run(steps_before), plain.run(steps_before)
    plain.module.load_state_dict(other_weights())
    if steps_before:
        trainer.model.load_state_dict({f"module.{k}": v for k, v in other_weights().items()})
    else:
        for parameter in trainer.module.parameters():
            parameter.data = parameter.data + 0.1

    def take(trainer, step):
        if RANK == 0 and trainer is not plain:  # evaluates other weights, and takes its own back
            own = weights_of(trainer.module)
            for weights in [other_weights(), own] * (step == 1):
                trainer.module.load_state_dict(weights)
        return trainer.step(step)

    weights = [take(trainer, step) for step in range(4)]
    assert_near(weights, by_hand(plain, 4, 2, 0, 0.7, 0.5)[:-1])


@pytest.mark.parametrize("carry", [by_file, by_own_dicts])
@pytest.mark.parametrize(
    ("options", "steps"), [("period=3 staleness=2 codec=drive", 4), ("period=3 codec=1bit", 5)]
)
def test_it_resumes_bit_for_bit(carry, options, steps):
    recipe = Recipe(two, scales=IS_RECENT)
    first = Trainer(recipe, options)
    first.run(steps)
    second = Trainer(recipe, options).resume_from(first, carry)
    assert_equal(second.run(steps, 10), first.run(steps, 10))


def test_after_synchronize_rank_0s_state_serves_all():
    first = Trainer(Recipe(), "period=3")
    first.run(4)
    with pytest.raises(gw.MismatchError):
        by_rank_0s_dict(first.hook, first.hook)
    finish(first)
    second = Trainer(Recipe(), "period=3").resume_from(first, by_rank_0s_dict)
    assert_equal(second.run(4, 8), first.run(4, 8))


def test_a_model_that_is_wrapped_anew_leaves_the_old_hook_idle():
    trainer = Trainer(Recipe(), "period=2")
    trainer.run(2)
    old, trainer.model = trainer.model, DDP(trainer.module)
    new = gw.torch.attach(trainer.model, "period=2")
    trainer.run(3)
    assert (trainer.hook.counters()["steps"], new.counters()["steps"]) == (2, 3)
    with pytest.raises(RuntimeError, match="takes only one"):
        gw.torch.attach(old)


def test_a_period_with_nothing_to_apply_it_to():
    model = DDP(Net())
    masters = [parameter.detach().clone() for parameter in trained(model)]
    optimizer = torch.optim.SGD(masters if RANK == 1 else trained(model), 1)
    with pytest.raises(ValueError, match="holds none of the" if RANK == 1 else "rank 1"):
        gw.torch.attach(model, "period=2", optimizer=optimizer)
    zero = ZeroRedundancyOptimizer(trained(model), torch.optim.SGD, lr=1)
    with pytest.raises(ValueError, match="exchanges weights by itself"):
        gw.torch.attach(model, "period=2", optimizer=zero)

    gw.torch.attach(model, "period=30")
    for step in range(2):
        loss_of(model, step).backward()
        model.module.filter.bias.data -= model.module.filter.bias.grad
    with pytest.raises(gw.StateError, match="the ranks would drift apart"):
        loss_of(model, 2)
