"""The package on torch tensors, and the hook beside DDP's own averaging. On two ranks."""

import copy
import itertools
import os
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel as DDP
from torch.testing import assert_close

import gradweave as gw

RANK = gw.world().rank
FOLDER = Path(os.environ["FOLDER"])


@pytest.fixture(scope="module", autouse=True)
def _process_group():
    gw.torch.init_process_group()
    yield
    dist.destroy_process_group()


def batch(step, *shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(2 * step + RANK))


def perceptron(*widths):
    layers = [[nn.Linear(a, b), nn.ReLU()] for a, b in itertools.pairwise(widths)]
    return nn.Sequential(*[layer for pair in layers for layer in pair][:-1])


def transformer():
    layer = nn.TransformerEncoderLayer(32, 4, 64, dropout=0, batch_first=True)
    return nn.Sequential(nn.TransformerEncoder(layer, 2), nn.Linear(32, 5))


def convolution():
    return nn.Sequential(nn.Conv2d(3, 8, 3), nn.Conv2d(8, 4, 3)).to(
        memory_format=torch.channels_last
    )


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
    """The same model under DDP's own averaging and under the hook."""
    plain, hooked = (DDP(copy.deepcopy(module), bucket_cap_mb=0.1, **settings) for _ in range(2))
    return plain, hooked, gw.torch.attach(hooked, options, scaler=scaler)


def gradients(model, *inputs, scale=1.0, keep=False):
    if not keep:
        model.zero_grad(set_to_none=True)
    (model(*inputs).square().mean() * scale).backward()
    named = model.module.named_parameters()
    return {name: p.grad.clone() for name, p in named if p.grad is not None}


def assert_equal(actual, expected):
    assert_close(actual, expected, rtol=0, atol=0)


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


@pytest.fixture(params=["in place", "staged"])
def _either_memory(request, monkeypatch):
    """The second is the path of GPU tensors in a build without CUDA."""
    if request.param == "staged":
        monkeypatch.setattr("gradweave._hook._make_stage", torch.empty_like)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
def test_allreduce_works_in_place(dtype):
    tensor = torch.full((9,), RANK + 1, dtype=dtype)
    gw.allreduce(str(dtype), tensor[2:])
    assert tensor.tolist() == [RANK + 1] * 2 + [3] * 7


def test_gathers_and_scatters_make_tensors():
    whole = gw.allgather(torch.full((1, 2), RANK, dtype=torch.bfloat16))
    assert (whole.dtype, whole.tolist()) == (torch.bfloat16, [[0, 0], [1, 1]])
    assert gw.reduce_scatter("rows", whole).tolist() == [[2 * RANK] * 2]


@pytest.mark.parametrize(
    ("bad", "says"),
    [
        (torch.ones(2, 2).T, "not contiguous"),
        (torch.ones(2, dtype=torch.int64), "has type int64"),
        (torch.ones(2).to_sparse(), "sparse"),
        (torch.ones(2, device="meta"), "has no memory"),
    ],
)
def test_bad_tensor_is_refused(bad, says):
    with pytest.raises((TypeError, ValueError), match=says):
        gw.allreduce("bad", bad)


def test_sync_keeps_a_tensors_memory():
    tensor = torch.ones(100_000, dtype=torch.bfloat16)
    with gw.Sync({"a": tensor}) as sync:
        sync.ready("a")
        with pytest.raises(RuntimeError, match="not resizable"):
            tensor.resize_(1_000_000)
        tensor.data = torch.empty(0, dtype=torch.bfloat16)
        assert sync.wait() == [gw.Step(0, 2, False)]


def test_requests_keep_their_tensors_memory():
    values, grads, rows = torch.ones(100_000), torch.ones(1, 3), torch.empty(1, 3)
    pushed, pulled = torch.tensor([5]), torch.tensor([5])
    with gw.Table("held", 3, "init=zero lr=1") as table:
        requests = [
            gw.iallreduce("held", values),
            table.ipush(pushed, grads),
            table.ipull(pulled, out=rows),
        ]
        for tensor in (values, pushed, grads, pulled, rows):
            with pytest.raises(RuntimeError, match="not resizable"):
                tensor.resize_(10**7)
        for request in requests:
            request.wait()
    # Some releases of PyTorch change the shape before they refuse.
    assert values.as_strided((100_000,), (1,)).eq(2).all()
    assert rows.as_strided((3,), (1,)).eq(-2).all()


def test_table_gives_tensors_for_tensors():
    with gw.Table("words", 3, "init=zero lr=1") as table:
        table.push(torch.tensor([5]), torch.ones(1, 3))
        assert_equal(table.pull(torch.tensor([5])), torch.full((1, 3), -2.0))


@pytest.mark.parametrize(
    ("module", "shape", "settings"),
    [
        (lambda: perceptron(784, 1024, 1024, 10), (64, 784), {}),
        (transformer, (7, 4, 32), {}),
        (transformer, (7, 4, 32), {"gradient_as_bucket_view": True}),
        (convolution, (2, 3, 8, 8), {}),
        (Branches, (8, 300), {"static_graph": True}),
    ],
)
@pytest.mark.usefixtures("_either_memory")
def test_gradients_equal_ddps(module, shape, settings):
    plain, hooked, hook = twins(module(), "codec=none", **settings)
    for step in range(3):
        assert_equal(gradients(hooked, batch(step, *shape)), gradients(plain, batch(step, *shape)))
    assert hook.counters()["steps"] == 3


def test_no_sync_and_unused_parameters_equal_ddps():
    *models, hook = twins(Branches(), find_unused_parameters=True)
    for step, heads in enumerate([(0, 1), (RANK,), (0,), (1,)]):
        results = []
        for model in models:
            with model.no_sync():
                gradients(model, batch(step, 8, 300), heads[:1])
            results.append(gradients(model, batch(9 + step, 8, 300), heads, keep=True))
        assert_equal(*results)
    assert hook.counters()["steps"] == 4


def test_uneven_inputs_join():
    *models, _ = twins(Branches())
    results = []
    for model in models:
        with model.join():
            results.append([gradients(model, batch(step, 8, 300)) for step in range(3 + 2 * RANK)])
    assert_equal(*results)


@pytest.mark.parametrize("keep", [False, True])
def test_join_with_unused_parameters_equals_ddps(keep):
    *models, hook = twins(Branches(), find_unused_parameters=True)
    results = []
    for model in models:
        with model.join():
            for step, heads in enumerate([(0, 1), (0, 1), (0,), (0,)][: 2 + 2 * RANK]):
                gradients(model, batch(step, 8, 300), heads, keep=keep)
        assert not hook.residual("heads.1.weight").any()
        hook.save(FOLDER / "joined")
        results.append(gradients(model, batch(9, 8, 300)))
    assert_equal(*results)


@pytest.mark.parametrize("as_view", [False, True])
def test_joined_rank_withholds_what_the_others_do(as_view):
    _, model, hook = twins(
        Branches(), "codec=1bit", find_unused_parameters=True, gradient_as_bucket_view=as_view
    )
    with model.join():
        for step, heads in enumerate([(0, 1), (0, 1), (0,), (0,)][: 2 + 2 * RANK]):
            gradients(model, batch(step, 8, 300), heads)
    after = gradients(model, batch(9, 8, 300))["heads.1.weight"]
    assert_equal(after, gw.broadcast(after.clone()))
    hook.save(FOLDER / "joined")


@pytest.mark.parametrize(("module", "shape"), [(Branches, (8, 300)), (convolution, (2, 3, 8, 8))])
def test_residuals_survive_the_rebuilding_of_buckets(module, shape):
    plain, hooked, hook = twins(module(), "codec=1bit")
    ledger, places = Ledger(), set()
    for step in range(3):
        ledger.add(gradients(plain, batch(step, *shape)), gradients(hooked, batch(step, *shape)))
        ledger.check(hook)
        places.add(hook._gradients[0].data_ptr())
    assert len(places) == 2


@pytest.mark.parametrize("as_view", [False, True])
def test_unused_parameter_loses_no_update(as_view):
    plain, hooked, hook = twins(
        Branches(), "codec=1bit", find_unused_parameters=True, gradient_as_bucket_view=as_view
    )
    ledger = Ledger()
    for step, heads in enumerate([(0, 1), (0,), (0,), (RANK,), (0,), (0,)]):
        inputs = batch(step, 8, 300), heads
        ledger.add(gradients(plain, *inputs), gradients(hooked, *inputs))
        ledger.check(hook)
    hook.save(FOLDER / "unused")
    hook.load(FOLDER / "unused")
    ledger.check(hook)


class HalvingScaler:
    """GradScaler's part in this, for releases that have it on GPUs only."""

    scale = 1024.0

    def get_scale(self):
        return self.scale


def test_overflow_keeps_residuals_and_a_new_scale_rescales_them():
    scaler = HalvingScaler()
    plain, hooked, hook = twins(Branches(), "codec=1bit", scaler)
    ledger = Ledger()
    for step in range(4):
        inputs, scale = batch(step, 8, 300), scaler.scale
        if step == 1:
            spoiled = gradients(hooked, inputs, scale=float("inf") if RANK == 1 else scale)
            assert all(gradient.isnan().all() for gradient in spoiled.values())
            scaler.scale /= 2
        else:
            ledger.add(*(gradients(model, inputs, scale=scale) for model in (plain, hooked)), scale)
        ledger.check(hook, scale)


def test_join_with_a_scaler_is_refused():
    _, model, _ = twins(Branches(), "codec=1bit", HalvingScaler())
    with model.join(enable=False):
        gradients(model, batch(0, 8, 300))
    with pytest.raises(RuntimeError, match="cannot follow scaler= under join"), model.join():
        gradients(model, batch(1, 8, 300))


def test_drain_delivers_at_the_current_scale():
    scaler = HalvingScaler()
    plain, hooked, hook = twins(Branches(), "staleness=1", scaler)
    gradients(hooked, batch(0, 8, 300), scale=scaler.scale)
    scaler.scale /= 2
    assert hook.drain()
    exact = gradients(plain, batch(0, 8, 300), scale=scaler.scale)
    assert_equal(hooked.module.heads[0].weight.grad, exact["heads.0.weight"])


@pytest.mark.skipif(not hasattr(torch.amp, "GradScaler"), reason="needs GradScaler on the CPU")
def test_grad_scaler_skips_the_step_that_overflowed():
    scaler = torch.amp.GradScaler("cpu", init_scale=1024, growth_interval=2)
    _, model, _ = twins(Branches(), "codec=4bit", scaler)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    history = []
    for step in range(4):
        before = model.module.heads[0].weight.clone()
        optimizer.zero_grad()
        loss = model(batch(step, 8, 300)).square().mean()
        scaler.scale(loss * (float("inf") if (step, RANK) == (1, 0) else 1)).backward()
        scaler.step(optimizer)
        scaler.update()
        history.append((not torch.equal(before, model.module.heads[0].weight), scaler.get_scale()))
    assert history == [(True, 1024), (False, 512), (True, 512), (True, 1024)]


@pytest.mark.parametrize("options", ["codec=1bit", "codec=drive", "codec=topk momentum=0.5"])
def test_a_new_model_resumes_bit_for_bit(options):
    second, first, hook = twins(Branches(), options)
    for step in range(3):
        gradients(first, batch(step, 8, 300))
    hook.save(FOLDER / "resume")
    gw.torch.attach(second, options).load(FOLDER / "resume")
    for step in range(3, 6):
        assert_equal(gradients(second, batch(step, 8, 300)), gradients(first, batch(step, 8, 300)))


@pytest.mark.usefixtures("_either_memory")
def test_stale_gradients_come_a_step_late_and_drain():
    plain, hooked, hook = twins(Branches(), "staleness=1")
    exact = [gradients(plain, batch(step, 8, 300)) for step in range(3)]
    late = [gradients(hooked, batch(step, 8, 300)) for step in range(3)]
    assert_equal(late[1:], exact[:2])
    assert hook.drain()
    assert_equal(hooked.module.heads[0].weight.grad, exact[2]["heads.0.weight"])
    assert not hook.drain()
    hook.close()


def test_attach_reports_mistakes():
    from mpi4py import MPI

    model = DDP(nn.Linear(2, 2))
    with pytest.raises((TypeError, gw.ArgumentError), match="not a Distr" if RANK else "rank 1"):
        gw.torch.attach(model.module if RANK else model)
    with pytest.raises(TypeError if RANK else gw.ArgumentError):
        gw.torch.attach(model, None if RANK else "")
    with pytest.raises(gw.OptionError, match="codec=3bit"):
        gw.torch.attach(model, "codec=3bit")
    with gw.Engine(MPI.COMM_SELF) as alone, pytest.raises(gw.MismatchError, match="has 2 ranks"):
        gw.torch.attach(model, engine=alone)
    with pytest.raises(TypeError, match="'weight' has sparse gradients"):
        gw.torch.attach(DDP(nn.Embedding(4, 2, sparse=True)))
    hook = gw.torch.attach(model, "codec=1bit audit=on")
    gradients(model, torch.ones(2))
    assert hook.audit("weight").input > 0
    with pytest.raises(KeyError if RANK else gw.ArgumentError):
        hook.residual("wieght" if RANK else "weight")
    with pytest.raises(RuntimeError, match="only be called once"):
        gw.torch.attach(model)
    hook.close()
    with pytest.raises(RuntimeError, match="the sync is closed"):
        gradients(model, torch.ones(2))
