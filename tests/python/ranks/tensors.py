"""The package on torch tensors. Each of two ranks runs these tests."""

import contextlib
import copy

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.testing import assert_close

import gradweave as gw

RANK = gw.world().rank


def assert_equal(actual, expected):
    assert_close(actual, expected, rtol=0, atol=0)


def draw(*shape, rank=RANK):
    return torch.randn(shape, generator=torch.Generator().manual_seed(rank))


def total(*shape):
    return draw(*shape, rank=0) + draw(*shape, rank=1)


@pytest.fixture
def name(request):
    yield request.node.name
    gw.forget(request.node.name)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
def test_allreduce_works_in_place(dtype):
    tensor = torch.full((9,), RANK + 1, dtype=dtype)
    gw.allreduce(str(dtype), tensor[2:])
    assert tensor.tolist() == [RANK + 1] * 2 + [3] * 7


@pytest.mark.parametrize("dtype", [torch.int8, torch.uint8, torch.int32, torch.int64, torch.bool])
@pytest.mark.parametrize(
    ("op", "combine"), [("sum", torch.add), ("max", torch.maximum), ("min", torch.minimum)]
)
def test_integers_and_bools_reduce_as_in_torch(dtype, op, combine, name):
    limits = torch.iinfo(torch.int8 if dtype == torch.bool else dtype)
    values = torch.tensor([limits.min, limits.max, 0, 1]).to(dtype)
    terms = values.repeat(4), values.repeat_interleave(4)
    assert torch.equal(gw.allreduce(name, terms[RANK].clone(), f"op={op}"), combine(*terms))


def test_moves_and_reduce_make_tensors():
    rows = torch.tensor([[1, 2], [3, 4]], dtype=torch.bfloat16) + 4 * RANK
    assert gw.scatter(rows, 1).tolist() == [[[5, 6]], [[7, 8]]][RANK]
    routed, arrived = gw.alltoall(rows, counts=torch.tensor([0, 2]))
    assert (routed.dtype, routed.shape, arrived) == (rows.dtype, (4 * RANK, 2), [2 * RANK] * 2)
    assert routed.flatten().tolist() == list(range(1, 9)) * RANK
    assert gw.alltoall(rows, out=rows).tolist() == [[[1, 2], [5, 6]], [[3, 4], [7, 8]]][RANK]
    gw.reduce("to rank 0", rows)
    assert rows.tolist() == [[[4, 6], [12, 14]], [[3, 4], [7, 8]]][RANK]


def test_gathers_and_scatters_make_tensors():
    whole = gw.allgather(torch.full((1, 2), RANK, dtype=torch.bfloat16))
    assert (whole.dtype, whole.tolist()) == (torch.bfloat16, [[0, 0], [1, 1]])
    assert gw.reduce_scatter("rows", whole).tolist() == [[2 * RANK] * 2]


@pytest.mark.parametrize(
    ("bad", "says"),
    [
        (torch.ones(1).expand(2), "share memory"),
        (torch.ones(2, dtype=torch.int16), "has type int16"),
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


def test_moves_tell_the_two_halves_apart():
    tensor = torch.ones(4, dtype=torch.bfloat16 if RANK else torch.float16)
    for call in gw.allgather, gw.gather, gw.broadcast:
        with pytest.raises(gw.MismatchError, match="rank 0 has float16, rank 1 has bfloat16"):
            call(tensor)
    assert gw.broadcast(torch.ones(2) * RANK if RANK else torch.ones(2).numpy() * 0, 1)[0] == 1


# Layouts

SHAPE = 4, 3, 2, 5


def channels_last(tensor):
    return tensor.contiguous(memory_format=torch.channels_last)


LAYOUTS = {
    "contiguous": torch.clone,
    "channels_last": channels_last,
    "reversed": lambda t: t.permute(3, 2, 1, 0).contiguous().permute(3, 2, 1, 0),
    "gaps": lambda t: torch.stack([t, t], -1)[..., 0],
    "negated": lambda t: torch._neg_view(-t),
}


@pytest.mark.parametrize("first", LAYOUTS)
@pytest.mark.parametrize("second", LAYOUTS)
def test_collectives_take_any_layouts(first, second, name):
    own, other = (LAYOUTS[layout] for layout in (first, second)[:: -1 if RANK else 1])
    joined = torch.cat([draw(*SHAPE, rank=0), draw(*SHAPE, rank=1)])
    assert_equal(gw.allreduce(name, own(draw(*SHAPE))), total(*SHAPE))
    assert_equal(gw.iallreduce(name, other(draw(*SHAPE))).wait(), total(*SHAPE))
    out = other(torch.zeros(SHAPE))
    gw.allreduce(name, own(draw(*SHAPE)), out=out)
    assert_equal(out, total(*SHAPE))
    assert_equal(gw.broadcast(own(draw(*SHAPE)), 1), draw(*SHAPE, rank=1))
    assert_equal(gw.allgather(own(draw(*SHAPE))), joined)
    assert_equal(gw.allgather(own(draw(*SHAPE)), out=other(joined * 0)), joined)
    gw.forget(name)
    assert_equal(gw.reduce_scatter(name, own(draw(*SHAPE))), total(*SHAPE).chunk(2)[RANK])


def test_channels_last_needs_no_copy(name, monkeypatch):
    tensor, whole = channels_last(draw(*SHAPE)), channels_last(torch.zeros(8, *SHAPE[1:]))
    monkeypatch.setattr(torch.Tensor, "copy_", None)
    gw.allgather(tensor, out=whole)
    gw.reduce_scatter(name, whole, out=tensor)
    gw.forget(name)
    gw.broadcast(tensor)
    gw.allreduce(name, tensor)
    gw.iallreduce(name, tensor).wait()
    with gw.Sync({"a": tensor}) as sync:
        sync.ready("a")
        sync.wait()
    assert_equal(tensor, 16 * draw(*SHAPE, rank=0))
    assert gw.allgather(tensor).is_contiguous(memory_format=torch.channels_last)


def test_inference_tensors_take_results(name):
    with torch.inference_mode():
        columns = draw(4, 2)
    for column in columns.unbind(1):
        gw.allreduce(name, column)
    gw.forget(name)
    assert_equal(gw.allreduce(name, columns), 2 * total(4, 2))


@pytest.mark.parametrize("dtype", [torch.int64, torch.int32, torch.int16, torch.int8])
def test_table_takes_a_column_of_keys(dtype):
    batch = torch.tensor([[-3, 0], [7 + RANK, 0]], dtype=dtype)
    keys = torch.tensor([-3, 7 + RANK])
    with gw.Table("words", 3, "lr=1") as table:
        before = table.pull(keys)
        table.push(batch[:, 0], torch.ones(3, 2).T)
        out = torch.zeros(3, 2).T
        table.ipull(batch[:, 0], out=out).wait()
        assert_equal(out, before - torch.tensor([[2.0], [1.0]]))


# Autograd


def exchange(tensors):
    with gw.Sync(tensors) as sync:
        sync.ready(*tensors)
        sync.wait()


def pull(tensor):
    with gw.Table("rows", 2) as table:
        table.pull(torch.arange(2), out=tensor)


WRITERS = {
    "allreduce": lambda name, t: gw.allreduce(name, t),
    "column": lambda name, t: gw.allreduce(name, t[:, 0]),
    "out": lambda name, t: gw.allreduce(name, torch.ones(4), out=t),
    "iallreduce": lambda name, t: gw.iallreduce(name, t),
    "broadcast": lambda name, t: [gw.broadcast(t, root) for root in range(2)],
    "allgather": lambda name, t: gw.allgather(torch.ones(2), out=t),
    "scatter": lambda name, t: gw.scatter(torch.ones(8), out=t),
    "alltoall": lambda name, t: gw.alltoall(torch.ones(4), out=t),
    "reduce_scatter": lambda name, t: gw.reduce_scatter(name, torch.ones(8), out=t),
    "sync": lambda name, t: exchange({"a": t}),
    "pull": lambda name, t: pull(t),
}


@pytest.mark.parametrize("writer", WRITERS)
def test_backward_refuses_an_overwritten_tensor(writer, name):
    saved = draw(2, 2).requires_grad_().exp()
    loss = saved.sum()
    WRITERS[writer](name, saved)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


REDUCERS = {
    "in place": gw.allreduce,
    "out": lambda name, array: gw.allreduce(name, array, out=array),
    "request": lambda name, array: gw.iallreduce(name, array).wait(),
}


@pytest.mark.parametrize("reducer", REDUCERS)
@pytest.mark.parametrize("as_array", [False, True])
def test_a_repeated_call_checks_only_what_has_changed(reducer, as_array, name, monkeypatch):
    def reduce(tensor):
        return torch.as_tensor(REDUCERS[reducer](name, tensor.numpy() if as_array else tensor))

    checks, plain = [], gw._collectives.plain
    monkeypatch.setattr(
        gw._collectives, "plain", lambda *a, **k: checks.append(1) or plain(*a, **k)
    )
    tensors = [draw(3, 3) * factor for factor in (1, 2, 4)]
    for tensor, factor in zip(tensors, (1, 2, 4), strict=True):
        assert_equal(reduce(tensor), total(3, 3) * factor)
    assert len(checks) == 1

    # One rank repeats its call while the other does not.
    assert_equal(reduce(draw(3, 3).T.contiguous().T if RANK else draw(3, 3)), total(3, 3))
    with pytest.raises((TypeError, gw.ArgumentError), match=r"has type int16|refused there"):
        reduce(draw(3, 3).short() if RANK else draw(3, 3))
    with pytest.raises(gw.MismatchError):
        gw.allreduce(name, draw(3, 3), "op=mean")
    gw.forget(name)
    assert_equal(reduce(draw(3, 3)), total(3, 3))


@pytest.mark.parametrize("reducer", REDUCERS)
def test_backward_refuses_a_tensor_that_a_repeated_call_overwrote(reducer, name):
    REDUCERS[reducer](name, draw(2, 2))
    saved = draw(2, 2).requires_grad_().exp()
    loss = saved.sum()
    REDUCERS[reducer](name, saved)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_backward_takes_a_tensor_that_was_only_read(name):
    leaf = draw(2, 2).requires_grad_()
    saved = leaf.exp()
    loss = saved.sum()
    gw.allgather(saved)
    gw.allreduce(name, saved, out=torch.zeros(4))
    gw.forget(name)
    gw.allreduce(name, loss, "op=mean")
    loss.backward()
    assert_equal(leaf.grad, saved)


# A sync whose tensors are replaced


def network():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv2d(3, 4, 2), nn.Flatten(), nn.Linear(16, 2))
    return model.to(memory_format=torch.channels_last)


def backward(model, step=0):
    model(draw(2, 3, 3, 3) + step).square().mean().backward()


def as_gradients(model, flat):
    for parameter, part in zip(model.parameters(), flat.split([48, 4, 32, 2]), strict=True):
        parameter.grad = part.view_as(parameter)


def on_gradients(view):
    def make(model):
        backward(model)
        tensors = {name: view(p.grad) for name, p in model.named_parameters()}
        return gw.Sync(tensors, "op=mean"), tensors

    return make


def on_flat_buffer(model):
    flat = torch.zeros(86)
    as_gradients(model, flat)
    return gw.Sync({"low": flat[:50], "high": flat[50:]}, "op=mean"), ("low", "high")


def on_later_gradients(model):
    flat = torch.zeros(86)
    sync = gw.Sync({"all": flat}, "op=mean")
    as_gradients(model, flat)
    return sync, ("all",)


SYNCS = {
    "grad": on_gradients(lambda grad: grad),
    "data": on_gradients(lambda grad: grad.data),
    "numpy": on_gradients(lambda grad: grad.numpy()),
    "flat": on_flat_buffer,
    "later": on_later_gradients,
}


@pytest.fixture(scope="module")
def _process_group():
    gw.torch.init_process_group()
    yield
    dist.destroy_process_group()


@pytest.mark.filterwarnings("ignore:grad and param do not obey")
@pytest.mark.usefixtures("_process_group")
@pytest.mark.parametrize("kind", SYNCS)
def test_sync_on_gradients_equals_gloo_until_they_are_dropped(kind):
    model = network()
    twin = copy.deepcopy(model)
    sync, names = SYNCS[kind](model)
    with sync:
        for step in range(2):
            for each in model, twin:
                each.zero_grad(set_to_none=False)
                backward(each, step)
            sync.ready(*names)
            sync.wait()
            for parameter, peer in zip(model.parameters(), twin.parameters(), strict=True):
                summed = peer.grad.contiguous()
                dist.all_reduce(summed)
                assert_equal(parameter.grad, summed / 2)

        model.zero_grad(set_to_none=True)
        backward(model)
        with pytest.raises(gw.StateError, match=r"call zero_grad\(set_to_none=False\)"):
            sync.ready(*names)


def test_rank_without_weight_learns_of_dropped_gradients():
    model = network()
    sync, names = SYNCS["grad"](model)
    with sync:
        if RANK:
            model.zero_grad(set_to_none=True)
            sync.set_weight(0)
        else:
            sync.ready(*names)
        with pytest.raises(gw.StateError, match="zero_grad") if RANK else contextlib.nullcontext():
            sync.wait()


@pytest.mark.parametrize("given", [lambda t: t, lambda t: t[1:], lambda t: t[::2]])
@pytest.mark.parametrize("move", [lambda t, x: setattr(t, "data", x), torch.Tensor.set_])
def test_sync_refuses_a_tensor_with_other_memory(given, move):
    tensor = torch.ones(4)
    with gw.Sync({"a": given(tensor)}) as sync:
        move(tensor, torch.ones(4))
        with pytest.raises(gw.StateError, match=r"'a' .*other memory; write into"):
            sync.ready("a")


def test_sync_on_weights_refuses_a_converted_model():
    model = nn.Linear(2, 2)
    with gw.Sync({"weight": model.weight.data}) as sync:
        model.double()
        with pytest.raises(gw.StateError, match="a parameter's data"):
            sync.ready("weight")


def test_sync_refuses_a_replaced_entry():
    tensors = {"a": torch.ones(4), "b": torch.ones(4)}
    with gw.Sync(tensors) as sync:
        tensors["b"] = tensors["b"].view(2, 2)
        sync.ready("a", "b")
        sync.wait()
        assert_equal(tensors["b"], torch.full((2, 2), 2.0))
        tensors["a"] = tensors["a"] / 2
        with pytest.raises(gw.StateError, match="'a' has been replaced"):
            sync.ready("a")


def test_result_that_misses_its_tensor_is_an_error(name):
    synced, reduced = torch.ones(4), torch.ones(4)
    with gw.Sync({"a": synced}) as sync:
        sync.ready("a")
        request = gw.iallreduce(name, reduced)
        synced.data, reduced.data = torch.ones(4), torch.ones(4)
        for wait in sync.wait, request.wait, request.wait:
            with pytest.raises(gw.StateError, match="lacks its result"):
                wait()


def test_resized_tensor_is_not_touched(monkeypatch):
    """As for a CUDA tensor, nothing forbids the resizing here."""
    monkeypatch.setattr(torch.Tensor, "numpy", lambda _: None)
    tensor = torch.ones(4)
    with gw.Sync({"a": tensor}) as sync:
        tensor.resize_(100_000)
        sync.set_weight(0)
        for call in lambda: sync.ready("a"), sync.done, sync.wait, sync.drain:
            with pytest.raises(gw.StateError, match="'a' was resized"):
                call()
