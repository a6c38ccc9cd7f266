"""The hook beside plain DDP: models and DDP's settings."""

import copy

import pytest
import torch
from torch import nn
from torch.nn.parallel import DistributedDataParallel as DDP
from twins import (
    LOSSLESS,
    OTHER_TYPE,
    RANKS,
    Branches,
    Lookup,
    Twice,
    _process_group,  # noqa: F401
    assert_equal,
    assert_near,
    assert_same_on_all_ranks,
    batch,
    compare,
    convolution,
    either_path,
    gradients,
    grads_of,
    ids,
    needs,
    perceptron,
    recent,
    steps,
    twins,
)

import gradweave as gw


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


@pytest.fixture(params=["in place", "staged"])
def _either_memory(request, monkeypatch):
    """The second is the path of GPU tensors in a build without CUDA."""
    if request.param == "staged":
        monkeypatch.setattr("gradweave._ddp.sync.staged", lambda values, _: values.clone())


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


def test_one_layer_frozen_and_another_thawed_before_attach():
    def program(attach):
        torch.manual_seed(0)
        module = Branches()
        module.heads[1].requires_grad_(False)
        model = DDP(module, find_unused_parameters=True)
        module.heads[0].requires_grad_(False)
        module.heads[1].requires_grad_(True)
        attach(model)
        return gradients(model, batch(0, 8, 300))

    assert_near(program(gw.torch.attach), program(id))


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
