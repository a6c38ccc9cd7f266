"""A rank's children, which are no ranks. The arguments name a scenario and a way to start them."""

import multiprocessing
import multiprocessing.forkserver
import os
import subprocess
import sys

import numpy as np
import pytest

import gradweave as gw

SCENARIO, METHOD = sys.argv[1:]
SUM = "import gradweave as gw, numpy as np; print(gw.allreduce('a', np.ones(1))[0])"
if SCENARIO == "asks_at_import":
    RANK = gw.world().rank


def place(_=None):
    return gw.world().rank, gw.world().size, gw.world().local_rank


def child(_=None):
    array = np.ones(1)
    for call in gw.barrier, lambda: gw.allreduce("a", array), lambda: gw.Sync({}), gw.Engine:
        with pytest.raises(gw.StateError, match="a rank"):
            call()
    return place()


def in_child(function):
    with multiprocessing.get_context(METHOD).Pool(1) as pool:
        return pool.apply(function)


def asks_later():
    assert place() == in_child(child)


asks_at_import = asks_later


def asks_first():
    assert in_child(child) == place()


def server_starts_first():
    multiprocessing.forkserver.ensure_running()
    assert place() == in_child(child)


def mpi4py_starts_mpi():
    from mpi4py import MPI

    assert in_child(child)[0] == MPI.COMM_WORLD.rank


def data_loader():
    from torch.utils.data import DataLoader

    own = place()
    loader = DataLoader([0], num_workers=1, collate_fn=child, multiprocessing_context=METHOD)
    assert list(loader) == [own]


def command():
    own = place()
    asks = "import gradweave as gw; print(gw.world().rank); gw.barrier()"
    ended = subprocess.run([sys.executable, "-c", asks], capture_output=True, text=True)
    assert ended.stdout == f"{own[0]}\n"
    assert "StateError: this process is a child of a rank" in ended.stderr


def own_job():
    """Open MPI's launcher does not start with a rank's variables."""
    place()
    kept = "OMPI_ALLOW", "OMPI_MCA_rmaps", "OMPI_MCA_btl", "OMPI_MCA_pml", "OMPI_MCA_oob"
    variables = {
        name: value
        for name, value in os.environ.items()
        if name.startswith(kept) or not name.startswith(("OMPI_", "PMIX_", "PMI_"))
    }
    for launcher, says in ([], "1.0"), ([os.environ.get("MPIRUN", "mpirun"), "-np", "2"], "2.0"):
        job = [*launcher, sys.executable, "-c", SUM]
        output = subprocess.check_output(job, env=variables, stdin=subprocess.DEVNULL, text=True)
        assert says in output


def alone():
    return gw.allreduce("a", np.ones(1))[0]


def workers_are_jobs():
    """Without a launcher, and with no MPI in the parent."""
    assert in_child(alone) == 1


if __name__ == "__main__":
    globals()[SCENARIO]()
    print(f"the job has {gw.allreduce('ranks', np.ones(1))[0]} ranks")
