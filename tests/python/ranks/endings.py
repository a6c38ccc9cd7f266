"""Ways for a job of two ranks to end. The argument names one."""

import contextlib
import gc
import os
import resource
import signal
import sys
import tempfile
import threading
import time
import weakref

import numpy as np

import gradweave as gw


def one_rank_works_on():
    """Nothing is closed or completed, and rank 1 waits at its exit for longer than the timeout."""
    engine = gw.Engine(options="timeout=1s")
    sync = gw.Sync({"a": np.ones(100_000)}, "staleness=1", engine=engine)
    table = gw.Table("t", 2, engine=engine)
    table.set_optimizer(lambda _: time.sleep(0.1))
    sync.ready("a")
    sync.wait()
    table.ipush(np.arange(3), np.ones((3, 2), np.float32))
    gw.iallreduce("b", np.ones(3), engine=engine)
    if engine.rank == 0:
        del sync, table
        gc.collect()
        time.sleep(2)
        print("rank 0 is done")


def mpi4py_ends_mpi_first():
    from mpi4py import MPI

    gw.Sync({"a": np.ones(3)})
    MPI.Finalize()
    print("finalized")


def exception():
    """The peer is not in the library."""
    with gw.Sync({"a": np.ones(3)}):
        time.sleep(600 / (1 - gw.world().rank))


def exit_during_step():
    sync = gw.Sync({"a": np.ones(3)})
    if gw.world().rank == 1:
        sys.exit(3)
    sync.ready("a")
    sync.wait()


def exit_with_a_status():
    """The peer is not in the library."""
    gw.Sync({"a": np.ones(3)})
    if gw.world().rank == 1:
        print("rank 1 gives up")
        sys.exit(1)
    time.sleep(600)


def exit_with_a_message():
    if gw.world().rank == 1:
        raise SystemExit("no data")
    time.sleep(600)


def exit_under_mpi4py():
    from mpi4py import MPI

    gw.Sync({"a": np.ones(3)}, engine=gw.Engine(MPI.COMM_WORLD))
    if MPI.COMM_WORLD.rank == 1:
        sys.exit("no data")
    MPI.COMM_WORLD.Barrier()


def one_rank_exits_well():
    gw.Sync({"a": np.ones(3)})
    if gw.world().rank == 1:
        sys.exit(0)
    time.sleep(6)
    print("rank 0 is done")


def mpi4py_ends_mpi_at_exit():
    from mpi4py import MPI  # noqa: F401

    one_rank_works_on()


def trace_does_not_fit():
    with tempfile.NamedTemporaryFile() as file:
        gw.Engine(options=f"trace={file.name}")
    resource.setrlimit(resource.RLIMIT_FSIZE, (1, 1))


def interrupt():
    signal.signal(signal.SIGINT, signal.default_int_handler)
    spare = gw.Engine()
    told = np.zeros(1)
    syncs = [gw.Sync({"a": np.ones(3)}) for _ in range(2)]
    if spare.rank == 0:
        threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
    try:
        syncs[spare.rank].ready("a")
        syncs[spare.rank].wait()
    except KeyboardInterrupt:
        told[0] = 1
    except gw.StateError as error:
        told[0] = 10 * ("rank 0 gave up: the process was interrupted" in str(error))
    if gw.allreduce("told", told, engine=spare)[0] == 11:
        print("interrupted, and the peer was told")


def timeout():
    spare, engine = gw.Engine(), gw.Engine()
    gw.allreduce("a", np.ones(100_000), engine=engine)
    if engine.rank == 0:
        array = np.ones(100_000)
        alive = weakref.ref(array)
        with contextlib.suppress(gw.PeerTimeoutError):
            gw.allreduce("a", array, "timeout=200ms", engine=engine)
        engine.close()
        del array, engine
        gc.collect()
        if alive() is not None:
            print("the array outlived its engine")
    gw.broadcast(np.zeros(1), engine=spare)


def thread_in_a_call():
    syncs = [gw.Sync({"a": np.ones(3)}) for _ in range(2)]
    sync = syncs[gw.world().rank]
    sync.ready("a")

    def wait():
        try:
            sync.wait()
        except gw.StateError as error:
            print(error)

    if gw.world().rank == 0:
        wait()
    else:
        threading.Thread(target=wait, daemon=True).start()
        time.sleep(0.3)


globals()[sys.argv[1]]()
