"""Collectives and their requests, on NumPy arrays."""

import gc
import threading
import weakref

import numpy as np
import pytest
from arrays import FOLDER, RANK, SIZE, TOTAL, own, read_only
from numpy.testing import assert_array_equal

import gradweave as gw


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("shape", [(), (0,), (5, 1001)])
def test_allreduce_works_in_place(dtype, shape):
    array = own(*shape, dtype=dtype)
    assert gw.allreduce("any", array) is array
    assert_array_equal(array, np.full(shape, TOTAL))
    gw.forget("any")


def test_large_integers_keep_their_last_bit():
    assert gw.allreduce("large", np.array([2**53, 2**53 + 1, 0][RANK])).item() == 2**54 + 1


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int32", "uint32", "int64", "uint64", "bool"])
@pytest.mark.parametrize(
    ("op", "ufunc"), [("", np.add), ("op=sum", np.add), ("op=max", np.fmax), ("op=min", np.fmin)]
)
def test_integers_and_bools_reduce_as_in_numpy(dtype, op, ufunc):
    low, high = (0, 1) if dtype == "bool" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    terms = np.random.default_rng(0).integers(low, high, (SIZE, 3, 50), dtype, endpoint=True)
    terms[:, :, :2] = low, high
    total = ufunc.reduce(terms, dtype=dtype)

    part = gw.reduce_scatter("part", terms[RANK], op)
    assert part.tobytes() == total[RANK].tobytes()
    for _ in range(2):  # the second call is a repeat
        assert gw.allreduce("whole", terms[RANK].copy(), op).tobytes() == total.tobytes()
    assert_array_equal(gw.iallreduce("whole", np.asfortranarray(terms[RANK]), op).wait(), total)
    gw.forget("part")
    gw.forget("whole")


@pytest.mark.parametrize("dtype", [np.int64, bool])
def test_nothing_rounds_integers_or_bools(dtype):
    for options in "op=mean", "codec=8bit":
        with pytest.raises(gw.OptionError, match=f"cannot use {options}"):
            gw.allreduce("rounded", own(4, dtype=dtype), options)
    with pytest.raises(TypeError, match="it must be float32"):
        gw.Sync({"a": own(4, dtype=dtype)})
    with pytest.raises(gw.MismatchError, match="uint8"):
        gw.allreduce("mixed", own(4, dtype=np.uint8 if RANK else dtype), "op=max")


def test_forget_completes_a_dropped_request():
    array = own(5)
    gw.iallreduce("dropped", array)
    gw.forget("dropped")
    assert_array_equal(array, np.full(5, TOTAL))


def test_a_broadcast_only_reads_the_roots_array():
    array = read_only(own(5)) if RANK == 1 else own(5)
    assert_array_equal(gw.broadcast(array, 1), np.full(5, 2))


def test_allreduce_reads_a_read_only_array_into_out():
    out = gw.allreduce("out", read_only(own(7)), "op=max", out=own(7))
    assert_array_equal(out, np.full(7, SIZE))


@pytest.mark.parametrize(
    ("bad", "kind", "says"),
    [
        (np.lib.stride_tricks.as_strided(own(3), (2, 2), (4, 4)), ValueError, "share memory"),
        (read_only(own(4)), ValueError, "read-only"),
        (own(4, dtype=np.int16), TypeError, "has type int16"),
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
    with pytest.raises(gw.MismatchError, match=r"shape: rank . has [456], rank . has [456]"):
        gw.allreduce("sizes", own(4 + RANK))
    with pytest.raises(ValueError, match="out has 3 values"):
        gw.allreduce("short", own(4), out=own(3))
    with pytest.raises(ValueError, match="null character"):
        gw.allreduce("a\0b", own(4))


def test_broadcast_moves_any_type():
    assert_array_equal(gw.broadcast(own(3, dtype=np.int16), root=2), [3, 3, 3])


def test_gathers_join_the_first_axis():
    assert_array_equal(gw.allgather(own(dtype=np.int8)), [1, 2, 3])
    assert_array_equal(gw.allgather(read_only(own(1, 2))), [[1, 1], [2, 2], [3, 3]])
    out = np.zeros((3, 2), np.int64)
    part = own(RANK, 2, dtype=np.int64)
    assert gw.gather(part, 1, counts=range(SIZE), out=out) is (out if RANK == 1 else None)
    assert_array_equal(out, [[2, 2], [3, 3], [3, 3]] if RANK == 1 else 0)
    with pytest.raises(ValueError, match="length is 5, but counts has 1"):
        gw.allgather(own(5), counts=[1, 1, 1])
    with pytest.raises(ValueError, match="each of the 3 ranks"):
        gw.allgather(own(1), counts=[1, 1])


def test_reduce_writes_only_on_the_root():
    array = own(3, dtype=np.int64) if RANK == 1 else read_only(own(3, dtype=np.int64))
    assert gw.reduce("to one", array, 1) is (array if RANK == 1 else None)
    assert_array_equal(array, [TOTAL if RANK == 1 else RANK + 1] * 3)
    out = np.zeros(2, np.float32)
    gw.reduce("into out", read_only(own(2)), 2, "op=mean", out=out)
    assert_array_equal(out, [2 if RANK == 2 else 0] * 2)
    with pytest.raises(gw.MismatchError, match="root=2, not 0"):
        gw.reduce("into out", own(2), 0, "op=mean")


def test_scatter_needs_only_out_on_other_ranks():
    whole = np.arange(4 * SIZE).reshape(SIZE, 4)
    out = np.zeros(4, int)
    assert gw.scatter(read_only(whole) if RANK == 1 else None, 1, out=out) is out
    assert_array_equal(out, whole[RANK])
    out = np.zeros((RANK, 4), int)
    gw.scatter(None if RANK else whole, counts=range(SIZE), out=out)
    assert_array_equal(out, np.split(whole, [0, 1])[RANK])
    with pytest.raises((TypeError, gw.ArgumentError), match="needs `out`" if RANK else "rank 1"):
        gw.scatter(None if RANK else whole)
    with pytest.raises(gw.MismatchError, match="shape: rank 0 has 4, rank 1 has 2x2"):
        gw.scatter(None if RANK else whole, out=np.zeros((2, 2) if RANK == 1 else 4, int))


def test_alltoall_routes_rows_and_brings_them_back():
    plan_bytes = []
    for step in range(10):
        draws = [np.random.default_rng([step, rank]).integers(0, 4, SIZE) for rank in range(SIZE)]
        tokens = np.repeat(10 * RANK + np.arange(SIZE), draws[RANK]).reshape(-1, 1).repeat(2, 1)
        routed, arrived = gw.alltoall(read_only(tokens), counts=draws[RANK])
        assert arrived == [each[RANK] for each in draws]
        assert_array_equal(routed[:, 1], np.repeat(10 * np.arange(SIZE) + RANK, arrived))
        back, _ = gw.alltoall(routed, counts=arrived, receive_counts=draws[RANK])
        assert_array_equal(back, tokens)
        plan_bytes.append(gw.world().counters()["plan_bytes"])
    assert len(set(plan_bytes)) == 1


def test_alltoall_works_in_place_on_any_ranks():
    array = 10 * RANK + np.arange(SIZE)
    assert_array_equal(gw.alltoall(array, out=array if RANK else None), 10 * np.arange(SIZE) + RANK)
    counts = np.roll([0, 2, 1], RANK)
    array = own(3)
    assert gw.alltoall(array, counts=counts, out=array)[0] is array
    assert_array_equal(array, [[2, 3, 3], [1, 1, 3], [1, 2, 2]][RANK])


def test_alltoall_refuses_counts_that_disagree():
    ones, out = [1] * SIZE, own(SIZE)
    with pytest.raises(gw.MismatchError, match="rank 0 sends 4 bytes to rank 2, which expects 8"):
        gw.alltoall(0 * out, counts=ones, receive_counts=[2, 0, 1] if RANK == 2 else ones, out=out)
    with pytest.raises(gw.MismatchError, match="ranks disagree"):
        gw.alltoall(np.zeros(SIZE, np.uint64), counts=ones if RANK else None)
    with pytest.raises(ValueError, match="sum of the parts" if RANK == 1 else "rank 1"):
        gw.alltoall(own(SIZE + (RANK == 1)), counts=ones, out=out)
    with pytest.raises(ValueError, match="for each of the 3" if RANK == 1 else "rank 1"):
        gw.alltoall(own(SIZE), counts=[3] if RANK == 1 else ones, out=out)
    assert_array_equal(out, own(SIZE))


def test_reduce_scatter_cuts_the_first_axis():
    whole = np.arange(12.0).reshape(6, 2)
    assert_array_equal(gw.reduce_scatter("even", whole), SIZE * np.split(whole, SIZE)[RANK])
    part = gw.reduce_scatter("uneven", whole, "op=mean", counts=np.array([4, 0, 2]))
    assert_array_equal(part, np.split(whole, [4, 4])[RANK])
    with pytest.raises(ValueError, match="length, 4, is not the sum"):
        gw.reduce_scatter("odd", own(4))


def test_barrier_waits_for_all():
    (FOLDER / f"came {RANK}").touch()
    gw.barrier("timeout=20s")
    assert len(list(FOLDER.glob("came *"))) == SIZE


def test_audits_and_counters_show_the_codec():
    array = np.random.default_rng(RANK).standard_normal(30_000, np.float32)
    before = gw.world().counters()
    gw.allreduce("audited", array.copy(), "codec=1bit audit=on")
    assert 0 < gw.world().counters()["bytes_sent"] - before["bytes_sent"] < array.nbytes / 8
    with gw.Sync({"a": array}, "codec=8bit audit=on") as sync:
        sync.ready("a")
        sync.wait()
        coarse, fine = gw.audit("audited"), sync.audit("a")
    assert 0 < fine.error < 0.05 < coarse.error < 1
    assert 0 < fine.residual < coarse.residual < coarse.input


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
