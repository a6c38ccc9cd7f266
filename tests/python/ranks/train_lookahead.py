"""Look-ahead, beside a loop that does by hand what the hook should."""

import copy
import dataclasses
import functools
import gc
import weakref

import pytest
import torch
from torch import nn
from torch.distributed.optim import ZeroRedundancyOptimizer
from torch.nn.parallel import DistributedDataParallel as DDP
from training import (
    Net,
    Recipe,
    Trainer,
    adamw,
    by_norm,
    by_value,
    images,
    loss_of,
    mean,
    overflow_on_rank_0,
    sgd,
    trained,
    two,
    weights_of,
)
from twins import (
    IS_RECENT,
    RANK,
    RANKS,
    _process_group,  # noqa: F401
    assert_equal,
    assert_near,
    assert_same_on_all_ranks,
    by_file,
    by_own_dicts,
    by_rank_0s_dict,
    error,
    pickled,
    recent,
)

import gradweave as gw

STEPS = 7


def norm(grads):
    return torch.cat([grad.flatten() for grad in grads]).norm().item()


def used_by(trainer):
    module = trainer.module
    parts = module.filter, module.trunk, *(module.heads[head] for head in trainer.recipe.heads)
    return [parameter for part in parts for parameter in trained(part)]


def add(lists):
    return [sum(parts) for parts in zip(*lists, strict=True)]


def by_hand(recipe, staleness, looks_ahead=True, drains=False):
    """A gradient is taken where the steps before its own would lead with this rank's gradients."""
    recipe = dataclasses.replace(recipe, scales=False)
    real, trial = Trainer(recipe), Trainer(recipe)
    per_step, quiet = (1, recipe.passes) if recipe.no_sync else (recipe.passes, 1)
    zeros = [torch.zeros_like(parameter) for parameter in used_by(real)]
    own, results, factor, weights = [zeros] * staleness, [zeros] * staleness, None, []

    def update(trainer, grads, clip=None):
        for parameter, grad in zip(used_by(trainer), grads, strict=True):
            parameter.grad = torch.empty_like(parameter).copy_(grad)
        if clip:
            clip(used_by(trainer))
        taken = norm(parameter.grad for parameter in used_by(trainer))
        for optimizer in trainer.optimizers:
            optimizer.step()
        return taken

    for step in range(STEPS):
        first = step * per_step
        for number in range(first, first + per_step):
            for mine, theirs in zip(trial.parts(), real.parts(), strict=True):
                mine.load_state_dict(copy.deepcopy(theirs.state_dict()))
            known = results[first:number] + own[number:]
            while looks_ahead and factor and len(known) >= per_step:
                update(trial, [grad * factor for grad in add(known[:per_step])])
                known = known[per_step:]
            loss = sum(loss_of(trial.model, number * quiet + n, recipe.heads) for n in range(quiet))
            trial.module.zero_grad(set_to_none=True)
            loss.backward()
            own.append([parameter.grad.clone() for parameter in used_by(trial)])
            results.append([mean(grad) for grad in own[-1]])
        delivered = add(results[first : first + per_step])
        taken = update(real, delivered, recipe.clip)
        factor = taken / norm(delivered) if taken else None
        for scheduler in real.schedulers:
            scheduler.step()
        weights.append(weights_of(real.module))
    if drains:
        update(real, [grad * factor for grad in add(results[STEPS * per_step :])])
        weights.append(weights_of(real.module))
    return weights


def adagrad(module):
    return [torch.optim.Adagrad(trained(module), 0.05, eps=1e-3)]


def nesterov(module):
    """Its foreach form writes to the gradients."""
    return [torch.optim.SGD(trained(module), 0.05, 0.9, nesterov=True, foreach=True)]


fused = functools.partial(adamw, fused=True)
UNUSED = {"find_unused_parameters": True}
RECIPES = [
    (1, Recipe()),
    (3, Recipe(adamw, given=True, clip=by_norm)),
    (2, Recipe(two, clip=by_value, settings={"gradient_as_bucket_view": True})),
    (1, Recipe(nesterov, closure=True, clip=by_norm)),
    (1, Recipe(adamw, passes=3, no_sync=True, reentrant=False)),
    (1, Recipe(adagrad, passes=3, reentrant=True)),
    (3, Recipe(passes=2, clip=by_norm, settings={"static_graph": True})),
    (2, Recipe(adamw, heads=(1,), settings=UNUSED)),
    pytest.param(2, Recipe(fused, scales=True), marks=recent),
    pytest.param(1, Recipe(two, scales=True, clip=by_norm, passes=2), marks=recent),
]


@pytest.mark.parametrize(("staleness", "recipe"), RECIPES)
def test_it_equals_the_loop_by_hand(staleness, recipe):
    trainer = Trainer(recipe, f"staleness={staleness}")
    weights = trainer.run(STEPS)
    trainer.hook.synchronize()
    weights.append(weights_of(trainer.module))
    assert_near(weights, by_hand(recipe, staleness, drains=True))
    assert_same_on_all_ranks(weights[-1])
    assert trainer.hook.counters()["lag"] == 0


def test_it_can_be_turned_off():
    plain = by_hand(Recipe(), 1, looks_ahead=False)
    assert_near(Trainer(Recipe(), "staleness=1 lookahead=off").run(STEPS), plain)
    assert error(Trainer(Recipe(), "staleness=1").run(STEPS)[-1], plain[-1]) > 1e-3


@recent
@pytest.mark.parametrize(
    ("reducer", "fullgraph"),
    [("ddp_optimizer", False), ("python_reducer", False), ("python_reducer", True)],
)
def test_torch_compile(reducer, fullgraph):
    graphs = []

    def backend(graph, inputs):
        graphs.append(graph)
        return torch._dynamo.lookup_backend("aot_eager")(graph, inputs)

    torch._dynamo.reset()
    with torch._dynamo.config.patch(optimize_ddp=reducer):
        wrap = functools.partial(torch.compile, backend=backend, fullgraph=fullgraph)
        weights = Trainer(Recipe(), "staleness=1", wrap).run(STEPS)
    assert_near(weights, by_hand(Recipe(), 1, looks_ahead=not fullgraph))
    assert len(graphs) == 1


def test_all_but_the_training_passes_see_the_true_weights():
    trainer = Trainer(Recipe(adamw), "staleness=2")
    model, module, (optimizer,) = trainer.model, trainer.module, trainer.optimizers
    twin, steps = Net(), []
    if IS_RECENT:
        optimizer.register_step_post_hook(lambda *_: steps.append(1))

    def check():
        assert_equal({k: v.cpu() for k, v in module.state_dict().items()}, weights_of(twin))
        with torch.no_grad():
            assert_equal(model(images(9)), twin(images(9)))
        with model.no_sync():
            assert_equal(model.eval()(images(9)), twin(images(9)))
        model.train()

    for step in range(STEPS):
        twin.load_state_dict(module.state_dict())
        with model.no_sync():
            abandoned = model(images(9))
            with pytest.raises(RuntimeError):
                model(torch.ones(1))
            failing = model(images(9))
            handle = module.filter.bias.register_hook(lambda _: 1 / 0)
            with pytest.raises(ZeroDivisionError):
                failing.sum().backward()
            handle.remove()
        assert torch.equal(abandoned, twin(images(9))) == (step < 3)
        check()
        module.zero_grad(set_to_none=True)
        loss = loss_of(model, step)
        with torch.no_grad():
            assert_equal(module(images(9)), twin(images(9)))
        assert_equal(weights_of(module), weights_of(twin))
        loss.backward()
        check()
        optimizer.step()
        trainer.schedulers[0].step()
    assert_near(weights_of(module), by_hand(Recipe(adamw), 2)[-1])
    assert len(steps) == STEPS * IS_RECENT
    for duplicate in copy.deepcopy, pickled:
        assert_equal(duplicate(model)(images(9)), module(images(9)))


class Policy(Net):
    def forward(self, images, heads):
        return torch.distributions.Normal(super().forward(images, heads), 1.0)


def test_a_backward_pass_is_seen_through_any_output():
    model = DDP(Policy())
    hook, (optimizer,) = gw.torch.attach(model, "staleness=1"), sgd(model)
    for step in range(STEPS):
        optimizer.zero_grad()
        (model(images(step), (0, 1)).loc - 1).square().mean().backward()
        optimizer.step()
        optimizer.param_groups[0]["lr"] *= 0.9
    assert_near(weights_of(model), by_hand(Recipe(), 1)[-1])

    weight = weakref.ref(model.module.filter.weight)
    model = hook = optimizer = None  # noqa: F841
    gc.collect()
    assert weight() is None


@pytest.mark.parametrize("carry", [by_file, by_own_dicts])
@pytest.mark.parametrize(
    ("options", "recipe"),
    [
        ("staleness=2 codec=drive", Recipe(two, clip=by_norm, scales=IS_RECENT)),
        ("staleness=1 codec=1bit", Recipe(adamw, given=True, clip=by_norm, passes=2)),
    ],
)
def test_it_resumes_bit_for_bit(carry, options, recipe):
    first = Trainer(recipe, options)
    first.run(4)
    second = Trainer(recipe, options).resume_from(first, carry)
    assert_equal(second.run(4, STEPS), first.run(4, STEPS))


def test_it_resumes_from_another_rank_and_from_fewer():
    alone = [torch.distributed.new_group([rank]) for rank in range(RANKS)][RANK]
    first = Trainer(Recipe(clip=by_norm, settings={"process_group": alone}), "staleness=1")
    first.run(4)
    second = Trainer(Recipe(clip=by_norm), "staleness=1").resume_from(first, by_rank_0s_dict)
    if RANK == 0:  # whose weights and estimates they are
        assert_equal(second.model(images(9)), first.model(images(9)))
        assert not torch.equal(second.model(images(9)), second.module(images(9)))


@recent
def test_an_overflow_and_a_spike_do_not_spread():
    trainer = Trainer(Recipe(clip=by_norm, scales=True), "staleness=2")
    trainer.run(4)
    trainer.step(4, overflow_on_rank_0())
    trainer.run(5, 9)
    trainer.step(9, 1e6 if RANK == 0 else 1)
    assert loss_of(trainer.model, 10) < 2 * loss_of(trainer.module, 10)
    assert trainer.hook.counters()["nonfinite_steps"] == 1


@pytest.mark.parametrize("options", ["staleness=1", "staleness=2 lag=bounded codec=drive"])
def test_join_and_synchronize_leave_the_same_weights(options):
    trainer = Trainer(Recipe(adamw), options)
    for epoch in range(2):
        with trainer.model.join():
            trainer.run(epoch * 9, epoch * 9 + 3 + 2 * RANK)
    before = weights_of(trainer.module)
    trainer.hook.synchronize()
    assert_same_on_all_ranks(weights_of(trainer.module))
    assert not trainer.hook.drain()
    assert "bounded" in options or error(weights_of(trainer.module), before) > 0


class Custom(torch.optim.Optimizer):
    def __init__(self, parameters):
        super().__init__(parameters, {"lr": 0.05})

    @torch.no_grad()
    def step(self):
        for group in self.param_groups:
            for parameter in group["params"]:
                if parameter.grad is not None:
                    velocity = self.state[parameter].setdefault("v", torch.zeros_like(parameter))
                    parameter.sub_(velocity.mul_(0.9).add_(parameter.grad), alpha=group["lr"])


class WithTensors(Custom):
    def __init__(self, parameters):
        super().__init__(parameters)
        self.scratch = torch.zeros(1)


def zero(module):
    return [ZeroRedundancyOptimizer(trained(module), torch.optim.SGD, lr=0.05, momentum=0.9)]


def custom(module):
    return [Custom(trained(module))]


@pytest.mark.parametrize(
    ("recipe", "looks_ahead"),
    [
        (Recipe(zero), False),
        (Recipe(custom), False),
        (Recipe(custom, given=True), True),
        (Recipe(lambda module: [WithTensors(trained(module))]), False),
    ],
)
def test_other_optimizers_get_plain_late_gradients_unless_given(recipe, looks_ahead):
    trainer = Trainer(recipe, "staleness=1")
    *wanted, drained = by_hand(Recipe(), 1, looks_ahead, drains=True)
    assert_near(trainer.run(STEPS), wanted)
    if recipe.optimizers is zero:
        with pytest.raises(gw.StateError, match="first call drain"):
            trainer.hook.synchronize()
    else:
        trainer.hook.synchronize()
        assert_near(weights_of(trainer.module), drained)


def test_lbfgs_gets_plain_late_gradients():
    def lbfgs(module):
        return [torch.optim.LBFGS(trained(module), 0.01, max_iter=2)]

    def run(options):
        model = DDP(nn.Linear(4, 1).apply(lambda m: [p.data.fill_(1) for p in m.parameters()]))
        hook, (optimizer,) = gw.torch.attach(model, options), lbfgs(model)

        def closure():
            optimizer.zero_grad()
            (loss := model(images(0)).square().mean()).backward()
            return loss

        for _ in range(4):
            optimizer.step(closure)
        with pytest.raises(gw.StateError, match="first call drain"):
            hook.synchronize()
        return weights_of(model)

    assert_equal(run("staleness=1"), run("staleness=1 lookahead=off"))


@pytest.mark.parametrize(
    ("make", "says"),
    [
        (lambda m: torch.optim.LBFGS(trained(m)), "needs a closure; leave out optimizer="),
        (lambda m: torch.optim.SGD([p.detach() for p in trained(m)], 1), "holds none of the"),
        (lambda m: m, "takes a torch.optim.Optimizer"),
    ],
)
def test_an_optimizer_that_cannot_serve_is_an_error_on_all_ranks(make, says):
    model = DDP(Net())
    with pytest.raises((TypeError, ValueError), match=says if RANK == 1 else "rank 1"):
        gw.torch.attach(model, "staleness=1", optimizer=make(model) if RANK == 1 else sgd(model))
    with pytest.raises(ValueError, match="outside its `state`"):
        gw.torch.attach(model, "staleness=1", optimizer=zero(model))
