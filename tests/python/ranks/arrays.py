"""The package on NumPy arrays. Each of three ranks runs these tests."""

import copy
import gc
import os
import threading
import weakref
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gradweave as gw

RANK, SIZE = gw.world().rank, gw.world().size
TOTAL = SIZE * (SIZE + 1) // 2
FOLDER = Path(os.environ["FOLDER"])


def own(*shape, dtype=np.float32):
    return np.full(shape, RANK + 1, dtype)


def read_only(array):
    array.flags.writeable = False
    return array


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("shape", [(), (0,), (5, 1001)])
def test_allreduce_works_in_place(dtype, shape):
    array = own(*shape, dtype=dtype)
    assert gw.allreduce("any", array) is array
    assert_array_equal(array, np.full(shape, TOTAL))
    gw.forget("any")


def test_allreduce_reads_a_read_only_array_into_out():
    out = gw.allreduce("out", read_only(own(7)), "op=max", out=own(7))
    assert_array_equal(out, np.full(7, SIZE))


@pytest.mark.parametrize(
    ("bad", "kind", "says"),
    [
        (own(8)[::2], ValueError, "not contiguous"),
        (own(2, 2).T, ValueError, "not contiguous"),
        (read_only(own(4)), ValueError, "read-only"),
        (own(4, dtype=np.int32), TypeError, "has type int32"),
        (own(4, dtype=np.dtype("f4").newbyteorder()), TypeError, "byte order"),
        ([1.0] * 4, TypeError, "is a list"),
    ],
)
def test_one_ranks_bad_array_fails_all(bad, kind, says):
    array = own(4)
    if RANK == 1:
        with pytest.raises(kind, match=says):
            gw.allreduce("bad", bad)
    else:
        with pytest.raises(gw.ArgumentError, match=r"rank 1.*was refused there"):
            gw.allreduce("bad", array)
    assert_array_equal(gw.allreduce("bad", array), np.full(4, TOTAL))


def test_statuses_become_exceptions():
    with pytest.raises(gw.OptionError, match='the nearest is "codec"') as caught:
        gw.allreduce("option", own(4), "codc=1bit")
    assert caught.value.status == "GW_ERR_OPTION"
    with pytest.raises(gw.MismatchError, match="count"):
        gw.allreduce("sizes", own(4 + RANK))
    with pytest.raises(ValueError, match="out has 3 values"):
        gw.allreduce("short", own(4), out=own(3))
    with pytest.raises(ValueError, match="null character"):
        gw.allreduce("a\0b", own(4))


def test_broadcast_moves_any_type():
    assert_array_equal(gw.broadcast(own(3, dtype=np.int16), root=2), [3, 3, 3])


def test_request_keeps_its_array_and_then_lets_go():
    array = own(300_000)
    alive = weakref.ref(array)
    request = gw.iallreduce("freed", array)
    del array
    gc.collect()
    assert_array_equal(request.wait(), np.full(300_000, TOTAL))
    assert request.done()
    del request
    assert alive() is None


def test_a_failed_request_stays_failed():
    gw.allreduce("spoiled", own(4))
    if RANK == 1:
        with pytest.raises(ValueError, match="read-only"):
            gw.iallreduce("spoiled", read_only(own(4)))
        return
    request = gw.iallreduce("spoiled", own(4))
    for finish in (request.wait, request.wait, request.done):
        with pytest.raises(gw.ArgumentError, match="rank 1"):
            finish()


def test_a_wait_lets_other_threads_run():
    """Rank 0's peers come only after a call that its second thread makes."""
    with gw.Engine() as other:

        def meet():
            gw.allreduce("meet", own(1), "timeout=10s", engine=other)

        if RANK == 0:
            (thread := threading.Timer(0.2, meet)).start()
        else:
            meet()
        assert gw.allreduce("meet", own(1), "timeout=10s")[0] == TOTAL
        if RANK == 0:
            thread.join()


def test_engine_takes_an_mpi4py_communicator():
    from mpi4py import MPI

    comm = MPI.COMM_WORLD.Split(RANK % 2)
    with gw.Engine(comm) as engine:
        assert (engine.rank, engine.local_rank, engine.size) == (comm.rank, comm.rank, comm.size)
        assert gw.allreduce("part", own(1), engine=engine)[0] == comm.allreduce(RANK + 1)
        table = gw.Table("left open", 1, engine=engine)
    with pytest.raises(gw.StateError, match="the table is closed"):
        table.size()
    with pytest.raises(gw.ArgumentError, match="MPI_COMM_NULL"):
        gw.Engine(MPI.COMM_NULL)
    with pytest.raises(TypeError, match="not an mpi4py communicator"):
        gw.Engine("timeout=1s")


def test_sync_weights_and_delivers_late():
    tensors = {"a": own(100_000), "b": own(3, 2, dtype=np.float64)}
    with gw.Sync(tensors, "op=mean staleness=1", overrides={"b": "op=sum"}) as sync:
        sync.set_weight(RANK)
        sync.ready("b", "a")
        assert sync.wait() == []
        assert sync.drain() == [gw.Step(0, 3, False)]
        assert_allclose(tensors["a"], 8 / 3, rtol=1e-6)
        assert_array_equal(tensors["b"], np.full((3, 2), 8))
        assert sync.counters()["steps"] == 1


def test_sync_keeps_its_arrays_until_it_is_closed():
    array = own(100_000)
    alive = weakref.ref(array)
    sync = gw.Sync({"a": array})
    sync.ready("a")
    del array
    while not sync.done():
        gc.collect()
    sync.wait()
    assert_array_equal(alive(), np.full(100_000, TOTAL))
    sync.close()
    assert alive() is None
    sync.close()
    with pytest.raises(gw.StateError, match="the sync is closed"):
        sync.ready("a")


def test_sync_owes_what_it_has_not_delivered():
    array = np.random.default_rng(RANK).standard_normal((50, 60), np.float32)
    exact = gw.allreduce("exact", array.copy())
    with gw.Sync({"a": array}, "codec=1bit") as sync:
        sync.ready("a")
        sync.wait()
        owed = sync.residual("a")
        assert np.abs(owed).max() > 1
        assert_allclose(array + owed, exact, atol=1e-5)

        sync.save(FOLDER / "sync")
        sync.set_residual("a", 0)
        assert not sync.residual("a").any()
        sync.load(FOLDER / "sync")
        sync.set_loss_scale(2)
        assert_array_equal(sync.residual("a"), 2 * owed)
        with pytest.raises(gw.FileError, match="absent"):
            sync.load(FOLDER / "absent")


def test_sync_reports_mistakes():
    with pytest.raises(ValueError, match="'b' is read-only" if RANK == 1 else '"b"'):
        gw.Sync({"a": own(4), "b": read_only(own(4)) if RANK == 1 else own(4)})
    with pytest.raises(ValueError, match=r"no tensor of the sync: \['c'\]"):
        gw.Sync({"a": own(4)}, overrides={"c": ""})
    with gw.Sync({"a": own(4)}) as sync:
        with pytest.raises(KeyError, match="no tensor 'b'"):
            sync.ready("a", "b")
        with pytest.raises(gw.StateError, match='has not marked "a"'):
            sync.wait()
        with pytest.raises(TypeError, match="cannot be copied"):
            copy.copy(sync)


def test_table_trains_and_resumes():
    keys = np.array([[-1, RANK]])
    with gw.Table("words", 4, "init=zero lr=1") as table:
        table.push(keys, own(1, 2, 4))
        assert_array_equal(table.pull(keys), [[[-TOTAL] * 4, [-RANK - 1] * 4]])
        assert table.size() == SIZE + 1
        table.save(FOLDER / "table")

        table.set_learning_rate(0.5)
        pushed, pulled = table.ipush(keys, own(2, 4)), table.ipull(keys.view(np.uint64))
        assert pulled.wait()[0, 0, 0] == -1.5 * TOTAL
        pushed.wait()
        table.erase(keys)
        table.insert(np.array([7]), own(1, 4))
        shard_keys, shard_rows = table.export()
        assert_array_equal(shard_rows, np.full((shard_keys.size, 4), SIZE))
        assert gw.allreduce("keys", np.array(shard_keys.sum(), float)) == 7

        table.load(FOLDER / "table")
        out = own(2, 4)
        assert table.pull(keys, out=out) is out
        assert out[0, 0] == -TOTAL
        assert table.pull(np.arange(0)).shape == (0, 4)


def test_one_ranks_bad_batch_fails_all():
    with gw.Table("words", 4) as table:
        with pytest.raises(ValueError, match="2 keys need 2 rows" if RANK == 1 else "rank 1"):
            table.push(np.arange(2), own(1 if RANK == 1 else 2, 4))
        with pytest.raises(ValueError, match="not contiguous" if RANK == 1 else "rank 1"):
            table.ipull(np.arange(4)[:: 2 if RANK == 1 else 1]).wait()
        with pytest.raises(TypeError, match="int64 or uint64"):
            table.pull(np.arange(2, dtype=np.int32))
        assert table.size() == 0
