"""NumPy arrays of any strides, and ranks whose arrays differ. Each of three ranks runs these."""

import itertools
import os
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gradweave as gw

RANK, SIZE = gw.world().rank, gw.world().size
FOLDER = Path(os.environ["FOLDER"])


def draw(*shape, rank=RANK):
    """Whole numbers, whose sums are exact in any order."""
    return np.random.default_rng(rank).integers(-999, 999, shape).astype(np.float32)


def total(*shape):
    return sum(draw(*shape, rank=rank) for rank in range(SIZE))


def scrambled(values, random, dense=False):
    """A copy with its axes in a random order, and perhaps with gaps and reversed axes."""
    order = random.permutation(values.ndim)
    steps = [1] * values.ndim if dense else random.choice([1, 1, 1, 2, -1], values.ndim)
    room = np.zeros([values.shape[axis] * abs(steps[axis]) for axis in order], values.dtype)
    made = room.transpose(np.argsort(order))[(..., *(slice(None, None, step) for step in steps))]
    made[...] = values
    return made


@pytest.fixture
def name(request):
    yield request.node.name
    gw.forget(request.node.name)


@pytest.mark.parametrize("seed", range(40))
def test_collectives_take_random_layouts(seed, name):
    shared = np.random.default_rng(seed)
    counts = shared.integers(0, 4, SIZE)
    row = tuple(shared.integers(1, 4, shared.integers(0, 4)))
    shape, root = (counts.sum(), *row), seed % SIZE
    random = shared if seed % 2 else np.random.default_rng([seed, RANK])

    def lay(values):
        return scrambled(values, random, dense=seed % 4 == 1)

    summed = total(*shape)
    assert_array_equal(gw.iallreduce(name, lay(draw(*shape))).wait(), summed)
    assert_array_equal(gw.allreduce(name, lay(draw(*shape))), summed)
    out = lay(np.zeros(shape[::-1], np.float32))
    assert gw.allreduce(name, lay(draw(*shape)), out=out) is out
    assert_array_equal(out.reshape(shape), summed)
    assert_array_equal(gw.broadcast(lay(draw(*shape)), root), draw(*shape, rank=root))

    part = np.split(summed, np.cumsum(counts))[RANK]
    gw.forget(name)
    for out in None, lay(0 * part):
        assert_array_equal(gw.reduce_scatter(name, lay(draw(*shape)), counts=counts, out=out), part)
    for out in None, lay(0 * summed):
        assert_array_equal(gw.allgather(lay(part), counts=counts, out=out), summed)
        gathered = gw.gather(lay(part), root, counts=counts, out=out)
        assert_array_equal(gathered, summed if root == RANK else None)

    gw.forget(name)
    assert_array_equal(gw.reduce(name, lay(draw(*shape)), root), summed if root == RANK else None)
    parts = [np.split(draw(*shape, rank=rank), np.cumsum(counts))[RANK] for rank in range(SIZE)]
    assert_array_equal(gw.scatter(lay(draw(*shape)), root, counts=counts), parts[root])
    whole, out = lay(draw(*shape)), lay(0 * part)
    gw.scatter(whole if root == RANK else None, root, counts=counts, out=out)
    assert_array_equal(out, parts[root])
    joined = np.concatenate(parts)
    for out in None, lay(0 * joined):
        assert_array_equal(gw.alltoall(lay(draw(*shape)), counts=counts, out=out)[0], joined)


def test_fortran_order_needs_no_copy(name):
    array = np.asfortranarray(draw(500, 600))
    tracemalloc.start()
    gw.broadcast(array)
    gw.allreduce(name, array)
    gw.iallreduce(name, array).wait()
    with gw.Sync({"a": array}) as sync:
        sync.ready("a")
        sync.wait()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < array.nbytes / 4
    assert_array_equal(array, SIZE**3 * draw(500, 600, rank=0))


def test_a_names_residuals_outlast_a_change_of_layout(name):
    results = []
    for later in np.asfortranarray, np.ascontiguousarray:
        gw.allreduce(name, np.asfortranarray(draw(50, 60)), "codec=1bit")
        results.append(gw.allreduce(name, later(draw(50, 60)), "codec=1bit"))
        gw.forget(name)
    assert_array_equal(*results)


def test_a_request_takes_a_new_shape_in_orders_that_differ(name):
    gw.iallreduce(name, draw(3, 6)).wait()
    array = np.asfortranarray(draw(6, 3)) if RANK == 1 else draw(6, 3)
    assert_array_equal(gw.iallreduce(name, array).wait(), total(6, 3))


@pytest.mark.parametrize(
    ("array", "shape"),
    [
        (draw(6, 4, 5), "6x20"),
        (draw(5, 4, 1, 6).T, "5x24"),
        (draw(1, 6, 8)[..., ::2], "6x4"),
        (draw(6, 1), "none"),
        (draw(6, 0), "none"),
    ],
)
def test_the_shape_is_filled_in_in_the_order_of_memory(array, shape, name):
    """Ranks compare their options, and only rank 0 leaves it out."""
    options = "codec=drive" + f" shape={shape}" * (RANK > 0)
    gw.allreduce(name, array, options)
    gw.Sync({"a": array}, overrides={"a": options}).close()


def test_the_callers_shape_comes_first_and_a_name_keeps_its_own(name):
    gw.reduce_scatter(name, draw(6, 4) if RANK else draw(6, 1, 4), "shape=2x12")
    with pytest.raises(gw.MismatchError, match="its plan has shape=2x12, not 6x4"):
        gw.reduce_scatter(name, draw(3, 8))
    gw.forget(name)
    for shape in (6, 4), (24,), (2, 12):
        gw.allreduce(name, draw(*shape), "codec=drive")
    with pytest.raises(gw.MismatchError, match="its plan has count=24, not 25"):
        gw.allreduce(name, draw(5, 5), "codec=drive")


def column_of(values):
    return np.stack([values, values], -1)[..., 0]


@pytest.mark.parametrize("lay", [np.asfortranarray, column_of])
def test_sync_keeps_residuals_by_index(lay):
    array = lay(draw(50, 60))
    with gw.Sync({"a": array}, "codec=1bit audit=on") as sync:
        sync.ready("a")
        sync.wait()
        assert_allclose(array + sync.residual("a"), total(50, 60), atol=0.01)
        assert sync.audit("a").error > 0.1
        sync.set_residual("a", draw(50, 60, rank=9))
        sync.save(FOLDER / "laid")
        sync.load(FOLDER / "laid")
        array[...] = 0
        sync.ready("a")
        sync.wait()
        assert_allclose(array + sync.residual("a"), draw(50, 60, rank=9), atol=0.01)


@pytest.mark.parametrize("options", ["", "staleness=1"])
def test_sync_treats_gaps_as_it_does_dense_arrays(options):
    matrix, dense = np.zeros((9, 2), np.float32), np.zeros(9, np.float32)
    with gw.Sync({"column": matrix[:, 0], "dense": dense}, options) as sync:
        for step in range(3):
            matrix[:, 0] = dense[:] = draw(9) + step
            sync.set_weight(0 if step == RANK else 1)
            if step != RANK:
                sync.ready("column", "dense")
                with pytest.raises(gw.StateError, match="marked twice"):
                    sync.ready("column")
            sync.wait()
            assert_array_equal(matrix[:, 0], dense)
        assert dense.any()
        matrix[:, 0] = dense[:] = 5
        sync.drain()
        assert_array_equal(matrix, np.stack([dense, 0 * dense], -1))


@pytest.mark.parametrize("lay", [np.asfortranarray, column_of])
def test_sync_gives_estimates_of_the_steps_in_flight(lay):
    array = lay(draw(5, 6))
    with gw.Sync({"a": array}, "op=mean staleness=2 lookahead=on") as sync:
        for step in range(3):
            array[...] = draw(5, 6) + step
            sync.ready("a")
            sync.wait()
        for step in 1, 2:
            sync.in_flight(step)
            assert_array_equal(array, draw(5, 6) + step)
        with pytest.raises(gw.ArgumentError, match="step 0 is not in flight"):
            sync.in_flight(0)
        sync.drain()


@pytest.mark.parametrize("lay", [np.asfortranarray, column_of])
def test_sync_of_weights(lay):
    weights, first, step = lay(draw(5, 6)), draw(5, 6, rank=0), SIZE * draw(5, 6)
    with gw.Sync({"w": weights}, "exchange=weights period=2 outer_lr=1 outer_momentum=0") as sync:
        assert_array_equal(weights, first)
        weights[...] = 2 * draw(5, 6)
        sync.set_anchor()
        for expected in step, 2 * total(5, 6), 2 * total(5, 6) + step:
            weights += step
            sync.ready("w")
            sync.wait()
            assert_allclose(weights, 2 * first + expected, atol=0.01)
        weights += step
        sync.save(FOLDER / "weights")
        weights[...] = 0
        sync.load(FOLDER / "weights")
        weights += step
        sync.drain()
        assert_allclose(weights, 2 * first + 5 * total(5, 6), atol=0.01)


def test_sync_refuses_other_layouts_and_shapes():
    array = draw(2, 3)
    with pytest.raises(gw.MismatchError, match=r"layout: rank 0 has C's order, .* order \(1, 0\)"):
        gw.Sync({"a": np.asfortranarray(array) if RANK == 1 else array})
    with pytest.raises(gw.MismatchError, match=r'"b".*shape: rank 0 has 2x3, rank 1 has 3x2'):
        gw.Sync({"a": draw(2), "b": draw(3, 2) if RANK == 1 else array})
    for saved, loaded in itertools.permutations([array, np.asfortranarray(array)]):
        with gw.Sync({"a": saved}, "codec=1bit") as saver, gw.Sync({"a": loaded}) as loader:
            saver.save(FOLDER / "other")
            with pytest.raises(gw.MismatchError, match="load it in the layout"):
                loader.load(FOLDER / "other")
            loader.save(FOLDER / "other")  # which has no state to misplace
            saver.load(FOLDER / "other")


@pytest.mark.parametrize("call", [gw.broadcast, gw.allgather, gw.gather])
@pytest.mark.parametrize(
    ("usual", "odd", "says"),
    [
        (np.ones(3, np.int64), np.ones(3), "type: rank 0 has int64, rank 1 has float64"),
        (np.ones(4, np.float32), np.ones(4), "type: rank 0 has float32, rank 1 has float64"),
        (np.ones(3, "i4,f4"), np.ones(3, "f4,i4"), r"rank 0 has .*i4.*f4.*, rank 1 has .*f4.*i4"),
        (np.ones((1, 2, 3)), np.ones((1, 3, 2)), "rank 0 has 2x3, rank 1 has 3x2"),
        (np.ones(2), np.ones(3), r"rank 0 has \[?2.*, rank 1 has \[?3"),
    ],
)
def test_moves_compare_types_and_shapes(call, usual, odd, says):
    call(usual)
    array = (odd if RANK == 1 else usual).copy()
    with pytest.raises(gw.MismatchError, match=says):
        call(array)
    assert_array_equal(array, odd if RANK == 1 else usual)


@pytest.mark.parametrize("call", [gw.broadcast, gw.allgather, gw.scatter, gw.alltoall])
def test_one_ranks_order_does_not_hide_anothers_type(call):
    """An error compares two of the ranks, and which two depends on the arguments."""
    for width in range(2, 12):
        array = np.ones((SIZE, 2, width), np.float64 if RANK == 2 else np.int64)
        if RANK == 1:
            array = array.swapaxes(1, 2).copy().swapaxes(1, 2)
        with pytest.raises(gw.MismatchError, match="rank 2 has float64"):
            call(array)


@pytest.mark.parametrize(
    "call", [gw.allreduce, gw.reduce_scatter, lambda *given: gw.iallreduce(*given).wait()]
)
def test_reductions_compare_shapes(call, name):
    with pytest.raises(gw.MismatchError, match="shape: rank 0 has 3x6, rank 1 has 6x3"):
        call(name, draw(6, 3) if RANK == 1 else draw(3, 6))
    call(name, draw(3, 6))
    with pytest.raises(gw.MismatchError, match="rank 1 has 3x6 to 6x3"):
        call(name, draw(6, 3) if RANK == 1 else draw(3, 6))
    summed = call(name, draw(6, 1, 3) if RANK == 1 else draw(6, 3)).squeeze()
    assert_array_equal(summed, total(6, 3)[2 * RANK :][:2] if len(summed) == 2 else total(6, 3))


@pytest.mark.parametrize("dtype", ["i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8"])
def test_table_takes_keys_of_any_integer_type_and_stride(dtype):
    limits = np.iinfo(dtype)
    keys = np.array([[limits.min, 5], [limits.max, 9], [7, 5]], dtype)
    wide, rows = keys.astype(np.int64), draw(3, 2, 4, rank=0)
    with gw.Table("laid", 4) as table, gw.Table("laid", 4) as twin:
        assert_array_equal(table.pull(keys[:, 0]), twin.pull(wide[:, 0].copy()))
        table.push(np.asfortranarray(keys), np.asfortranarray(rows))
        twin.push(wide, rows)
        table.ipush(keys[::-1], rows[::-1]).wait()
        twin.push(wide, rows)
        table.insert(keys[1:, 1], rows[1:, 1])
        twin.insert(wide[1:, 1].copy(), rows[1:, 1].copy())
        table.erase(keys[::2, 0])
        twin.erase(wide[::2, 0].copy())
        outs = np.asfortranarray(0 * rows), column_of(0 * rows)
        table.pull(keys, out=outs[0])
        table.ipull(keys, out=outs[1]).wait()
        assert_array_equal(outs, [twin.pull(wide)] * 2)
        assert table.size() == twin.size() == 3
