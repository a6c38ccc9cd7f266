"""A program that is right under plain DDP is right with the hook: one feature at a time."""

import contextlib
import copy
import io
import itertools

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel as DDP
from torch.utils.checkpoint import checkpoint
from twins import (
    LOSSLESS,
    OTHER_TYPE,
    RANK,
    RANKS,
    Branches,
    Ledger,
    _process_group,  # noqa: F401
    assert_equal,
    assert_near,
    assert_same_on_all_ranks,
    batch,
    compare,
    convolution,
    either_path,
    error,
    generator,
    gradients,
    grads_of,
    needs,
    perceptron,
    recent,
    twins,
)

import gradweave as gw

CODECS = ["1bit", "2bit", "4bit", "8bit", "16bit", "drive", "topk", "randk", "fp16", "bf16"]


def steps(shape, *rest, count=3, **keywords):
    return lambda m: [gradients(m, batch(s, *shape), *rest, **keywords) for s in range(count)]


def transformer():
    layer = nn.TransformerEncoderLayer(32, 4, 64, dropout=0, batch_first=True)
    return nn.Sequential(nn.TransformerEncoder(layer, 2), nn.Linear(32, 5))


class Cast(nn.Module):
    def __init__(self, dtype):
        super().__init__()
        self.dtype = dtype

    def forward(self, inputs):
        return inputs.to(self.dtype)


def two_types():
    other = nn.Linear(16, 16, dtype=OTHER_TYPE)
    return nn.Sequential(Cast(OTHER_TYPE), other, Cast(torch.float32), nn.Linear(16, 4))


class Odd(nn.Module):
    """A scalar, an empty parameter, a transposed one, and one whose memory has gaps."""

    def __init__(self):
        super().__init__()
        self.scalar, self.empty = nn.Parameter(torch.tensor(2.0)), nn.Parameter(torch.ones(0))
        self.turned = nn.Parameter(torch.randn(5, 6).T)

    def forward(self, inputs):
        gaps = self.gaps if hasattr(self, "gaps") else 0
        return inputs @ (self.turned + gaps) * self.scalar + self.empty.sum()


# Models and settings


@pytest.fixture(params=["in place", "staged"])
def _either_memory(request, monkeypatch):
    """The second is the path of GPU tensors in a build without CUDA."""
    if request.param == "staged":
        monkeypatch.setattr("gradweave._ddp.sync._stage", lambda values, _: values.clone())


@pytest.mark.parametrize(
    ("module", "shape", "settings"),
    [
        (lambda: perceptron(784, 1024, 1024, 10), (64, 784), {}),
        (transformer, (7, 4, 32), {}),
        (transformer, (7, 4, 32), {"gradient_as_bucket_view": True}),
        (convolution, (2, 3, 8, 8), {}),
        (Branches, (8, 300), {"static_graph": True}),
        (two_types, (8, 16), {"static_graph": True}),
        (Odd, (4, 6), {}),
        (lambda: nn.Sequential(nn.BatchNorm1d(6), nn.Linear(6, 2)), (4, 6), {}),
        *[
            pytest.param(Branches, (8, 300), {key: value}, marks=needs(key))
            for key, value in [
                ("lazy_bucket_allocation", True),
                ("batched_grad_copy", True),
                ("bucket_cap_mb_list", [0.01, 1]),
            ]
        ],
    ],
)
@pytest.mark.usefixtures("_either_memory")
def test_gradients_equal_ddps(module, shape, settings):
    plain, hooked, hook = twins(module(), **settings)
    check = assert_equal if RANKS == 2 else assert_near
    check(steps(shape)(hooked), steps(shape)(plain))
    assert hook.counters()["steps"] == 3
    compare(steps(shape, keep=True), module(), LOSSLESS, **settings)


@pytest.mark.filterwarnings("ignore:grad and param do not obey", "ignore:Grad strides")
def test_parameter_with_gaps():
    def make():
        torch.manual_seed(0)
        module = Odd()
        module.gaps = nn.Parameter(torch.randn(5, 12).T[::2])
        return DDP(module)

    plain, hooked = make(), make()
    hook = gw.torch.attach(hooked, "staleness=1")
    gradients(hooked, batch(0, 4, 6))
    assert hook.drain()
    del (expected := gradients(plain, batch(0, 4, 6)))["empty"]
    assert_near(grads_of(hooked), expected)


@recent
@either_path
def test_complex_parameters(options):
    def program(model):
        for step in range(3):
            model(batch(step, 4, 6).cfloat() * (1 + 2j)).abs().sum().backward()
        return grads_of(model)

    compare(program, nn.Linear(6, 3, dtype=torch.cfloat), options)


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


@either_path
@pytest.mark.parametrize("kind", [nn.Embedding, nn.EmbeddingBag])
@pytest.mark.parametrize("static", [False, True])
def test_sparse_embedding_beside_a_dense_layer(options, kind, static):
    def program(model):
        results = []
        for step in range(4):
            if step < 3:
                model.zero_grad(set_to_none=True)
            model(ids(step)).square().sum().backward()
            results.append(grads_of(model))
        assert_same_on_all_ranks(results[-1])
        return results

    compare(program, Lookup(kind), options, static_graph=static)


@either_path
def test_only_sparse_parameters(options):
    compare(lambda model: gradients(model, ids(0)), nn.Embedding(50, 4, sparse=True), options)


@either_path
def test_ignored_parameters_stay_local(options):
    module = perceptron(6, 6, 2)
    DDP._set_params_and_buffers_to_ignore_for_model(module, ["0.weight"])
    compare(steps((4, 6)), module, options)


@needs("delay_all_reduce_named_params")
@pytest.mark.parametrize("delayed", [2, 3])
def test_delayed_parameters_stay_with_ddp(delayed):
    module = perceptron(6, 6, 2)
    module[0].weight.requires_grad = False
    named = list(module.named_parameters())[-delayed:]
    model = DDP(module, delay_all_reduce_named_params=named, param_to_hook_all_reduce=named[0][1])
    hook = gw.torch.attach(model, "codec=1bit")
    if delayed == 2:  # with all of them delayed, DDP's own forward pass fails in PyTorch 2.16
        gradients(model, batch(0, 4, 6))
        assert hook.residual("0.bias").any()
    with pytest.raises(KeyError):
        hook.residual("2.weight")


@either_path
def test_freezing_before_and_after_attach(options):
    def program(model, attach):
        model.module.heads[0].requires_grad_(False)
        attach(model)
        results = []
        for step in range(4):
            model.module.heads[0].requires_grad_(step >= 2)
            model.module.trunk[0].weight.requires_grad = step != 1
            results.append(gradients(model, batch(step, 8, 300)))
        return results

    module = Branches()
    plain, hooked = (DDP(copy.deepcopy(module), find_unused_parameters=True) for _ in range(2))
    assert_near(program(hooked, lambda m: gw.torch.attach(m, options)), program(plain, id))


class Twice(nn.Module):
    """Comes to one layer in two reentrant passes."""

    def __init__(self):
        super().__init__()
        self.first, self.shared = nn.Linear(200, 200), nn.Linear(200, 200)

    def forward(self, inputs):
        hidden = checkpoint(self.shared, self.first(inputs), use_reentrant=True)
        return checkpoint(self.shared, hidden.relu(), use_reentrant=True)


@either_path
def test_reentrant_checkpoints_in_a_static_graph(options):
    compare(steps((4, 200), keep=True), Twice(), options, static_graph=True)


@needs("skip_all_reduce_unused_params")
@either_path
@pytest.mark.parametrize("setting", ["find_unused_parameters", "static_graph"])
@pytest.mark.parametrize("head", [0, 1])
def test_skipped_buckets(options, setting, head):
    settings = {setting: True, "skip_all_reduce_unused_params": True, "bucket_cap_mb": 1e-5}
    compare(steps((8, 300), (head,), count=4, keep=True), Branches(), options, **settings)


# Accumulation


@pytest.mark.parametrize("codec", CODECS)
@pytest.mark.parametrize("passes", [4, 32])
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


@either_path
def test_only_one_rank_clears_its_gradients(options):
    compare(steps((8, 300), keep=RANK > 0), Branches(), options)


def test_stale_accumulation_delivers_each_pass_once():
    plain, hooked, hook = twins(Branches(), "staleness=2")
    expected, late = (steps((8, 300), count=6, keep=True)(model) for model in (plain, hooked))
    assert_near(late[2:], expected[:-2])
    assert hook.drain()
    assert_near({n: late[-1][n] + rest for n, rest in grads_of(hooked).items()}, expected[-1])


def test_gradients_cleared_after_a_quiet_pass_are_not_coded():
    plain, hooked, _ = twins(nn.Linear(128, 64), "codec=drive")
    for model in plain, hooked:
        gradients(model, batch(0, 16, 128), scale=1000)
        with model.no_sync():
            gradients(model, batch(1, 16, 128), keep=True)
        model.zero_grad(set_to_none=False)
        gradients(model, batch(2, 16, 128), keep=True)
    assert error(grads_of(hooked), grads_of(plain)) < 1.2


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


def test_drain_delivers_what_was_withheld_and_spares_the_unused():
    plain, hooked, hook = twins(Branches(), "staleness=1", find_unused_parameters=True)
    exact = gradients(plain, batch(0, 8, 300), (0,))
    gradients(hooked, batch(0, 8, 300), (0,))
    assert hook.drain()
    assert_near(grads_of(hooked), exact)

    gradients(hooked, batch(0, 8, 300), (0,))
    assert "heads.0.weight" not in gradients(hooked, batch(1, 8, 300), (1,))
    assert hook.drain()
    assert_near({0: hooked.module.heads[0].weight.grad}, {0: exact["heads.0.weight"]})


# Backward passes of other kinds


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


# Uneven inputs


@either_path
@pytest.mark.parametrize("divide", [False, True])
@pytest.mark.parametrize("keep", [False, True])
def test_join(options, divide, keep):
    def program(model):
        results = []
        for _epoch in range(2):
            with model.join(divide_by_initial_world_size=divide):
                results += steps((8, 300), count=5 - 2 * RANK, keep=keep)(model)
        return [*results, gradients(model, batch(9, 8, 300))]

    compare(program, Branches(), options)


@recent
@pytest.mark.parametrize("divide", [False, True])
def test_join_with_sparse_gradients(divide):
    def program(model):
        with model.join(divide_by_initial_world_size=divide):
            return [gradients(model, ids(step)) for step in range(2, 4 + RANK)]

    compare(program, Lookup(nn.Embedding), "")


@pytest.mark.parametrize("as_view", [False, True])
def test_joined_rank_withholds_what_the_others_do(as_view):
    settings = {"find_unused_parameters": True, "gradient_as_bucket_view": as_view}
    _, model, _ = twins(Branches(), "codec=1bit", **settings)
    with model.join():
        for step, heads in enumerate([(0, 1), (0, 1), (0,), (0,)][: 2 + 2 * RANK]):
            gradients(model, batch(step, 8, 300), heads)
    assert_same_on_all_ranks(gradients(model, batch(9, 8, 300)))


# Infinities and loss scales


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
    return torch.amp.GradScaler("cpu", init_scale=1024, growth_interval=2)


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


# The life of a model


def pickled(model):
    torch.save(model, file := io.BytesIO())
    assert b"gradweave" not in file.getvalue()
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("duplicate", [copy.deepcopy, pickled])
def test_a_copy_is_a_plain_ddp(duplicate):
    plain, hooked, _ = twins(perceptron(6, 6, 2), "codec=1bit")
    gradients(hooked, batch(0, 4, 6))
    assert_equal(steps((4, 6))(duplicate(hooked)), steps((4, 6))(plain))


@either_path
def test_attach_after_some_steps(options):
    module = Branches()
    plain, hooked = DDP(copy.deepcopy(module)), DDP(copy.deepcopy(module))
    for model in plain, hooked:
        steps((8, 300))(model)
    gw.torch.attach(hooked, options)
    assert_near(*(steps((8, 300), keep=True)(model) for model in (hooked, plain)))


@either_path
def test_groups_that_are_not_the_world(options):
    for size in range(1, RANKS + 1):
        for members in itertools.combinations(range(RANKS), size):
            group = dist.new_group(list(members))
            if RANK in members:
                compare(steps((4, 6)), perceptron(6, 6, 2), options, process_group=group).close()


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
@pytest.mark.parametrize("heads", [(0,), (0, 1)])
@pytest.mark.parametrize("compiled", [False, True])
def test_python_reducer_and_compiled_autograd(options, heads, compiled):
    def program(model):
        torch._dynamo.reset()
        for step in range(3):
            loss = model(batch(step, 8, 300), heads).square().mean()
            with compiled_autograd() if compiled else contextlib.nullcontext():
                loss.backward()
        return grads_of(model)

    def compiled_autograd():
        return torch._dynamo.compiled_autograd._enable(torch.compile(backend="eager"))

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
