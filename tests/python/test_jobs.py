"""Starts jobs of the installed package. What the ranks run is in ranks/."""

import os
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pytest

RANKS = Path(__file__).parent / "ranks"
TORCH = tuple(map(int, version("torch").split(".")[:2]))
MPIRUN = os.environ.get("MPIRUN", "mpirun")
ENVIRONMENT = os.environ | {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
    "GLOO_SOCKET_IFNAME": "lo",
    "OMP_NUM_THREADS": "1",
}


def launch(launcher, ranks):
    if ranks is None:
        return [sys.executable]
    if launcher == "mpirun":
        return [MPIRUN, "-np", str(ranks), sys.executable]
    # As --standalone, but with no name to resolve.
    meeting = ["--rdzv_backend=c10d", "--rdzv_endpoint=127.0.0.1:0"]
    meeting += ["--local_addr=127.0.0.1"] * (TORCH[0] >= 2)
    return [sys.executable, "-m", "torch.distributed.run", f"--nproc_per_node={ranks}", *meeting]


def python(*arguments, ranks=None, launcher="mpirun", seconds=40, **variables):
    """Returns the exit status and the output. Fails the test if the job does not end by itself."""
    with subprocess.Popen(
        [*launch(launcher, ranks), *map(str, arguments)],
        env=ENVIRONMENT | variables,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    ) as job:
        try:
            output, _ = job.communicate(timeout=seconds)
        except subprocess.TimeoutExpired:
            job.terminate()  # unlike a kill, this lets the launcher end its ranks
            pytest.fail(f"the job hung:\n{job.communicate()[0]}")
    return job.returncode, output


def files_of(suite):
    files = [file for pattern in suite.split() for file in sorted(RANKS.glob(f"{pattern}.py"))]
    assert files
    return files


@pytest.mark.parametrize(
    ("suite", "ranks", "launcher"),
    [
        ("arrays_*", 3, "mpirun"),
        ("layouts", 3, "mpirun"),
        ("tensors", 2, "mpirun"),
        ("checkpoints", 2, "mpirun"),
        ("embedding", 3, "mpirun"),
        ("hook", 2, "mpirun"),
        ("hook", 3, "mpirun"),
        ("ddp_* train_*", 2, "mpirun"),
        ("ddp_*", 3, "mpirun"),
        ("programs", 2, "mpirun"),
        ("programs", 3, "torchrun"),
    ],
)
def test_suite(suite, ranks, launcher, tmp_path):
    flags = ["-qx", "--tb=short", "--color=no", "-p", "no:cacheprovider", *files_of(suite)]
    status, output = python(
        "-m", "pytest", *flags, ranks=ranks, launcher=launcher, seconds=600, FOLDER=str(tmp_path)
    )
    assert status == 0, output
    assert output.count(" passed") == ranks, output


@pytest.mark.parametrize(
    ("ending", "succeeds", "says"),
    [
        ("one_rank_works_on", True, "rank 0 is done"),
        ("mpi4py_ends_mpi_first", True, "finalized"),
        ("exception", False, "ZeroDivisionError"),
        ("exit_during_step", False, "rank 1 gave up: it has left the engine"),
        ("exit_with_a_status", False, "rank 1 gives up"),
        ("exit_with_a_message", False, "no data"),
        ("one_rank_exits_well", True, "rank 0 is done"),
        ("mpi4py_ends_mpi_at_exit", True, "rank 0 is done"),
        ("trace_does_not_fit", False, "cannot write the trace"),
        ("interrupt", True, "interrupted, and the peer was told"),
        ("timeout", True, "the array outlived its engine"),
        ("thread_in_a_call", True, "another of its threads was in a call"),
    ],
)
def test_job_ends(ending, succeeds, says):
    status, output = python(RANKS / "endings.py", ending, ranks=2)
    assert (status == 0) == succeeds, output
    assert says in output
    assert "Signal:" not in output


@pytest.mark.parametrize(
    ("level", "says"), [("multiple", "saved 1 state"), ("funneled", "only at MPI_THREAD_MULTIPLE")]
)
def test_a_state_dict_on_one_rank_never_hangs(level, says):
    status, output = python(RANKS / "saving_alone.py", level, ranks=2)
    assert status == 0, output
    assert output.count(says) == 4, output
    assert "drained, and took 1 state" in output


def test_mpi4pys_runner_ends_a_failed_job():
    status, output = python("-m", "mpi4py", RANKS / "endings.py", "exit_under_mpi4py", ranks=2)
    assert status == 1, output


@pytest.mark.parametrize(
    ("scenario", "method", "ranks"),
    [
        ("asks_later", "spawn", 2),
        ("asks_later", "spawn", None),
        ("asks_later", "fork", 2),
        ("asks_at_import", "spawn", 2),
        ("asks_at_import", "forkserver", 2),
        ("asks_first", "fork", 2),
        ("asks_first", "spawn", 2),
        ("server_starts_first", "forkserver", 2),
        ("server_starts_first", "forkserver", None),
        ("mpi4py_starts_mpi", "fork", None),
        ("data_loader", "spawn", 2),
        ("command", "exec", 2),
        ("own_job", "exec", 1),
        ("own_job", "exec", None),
        ("workers_are_jobs", "spawn", None),
    ],
)
def test_a_ranks_child_is_no_rank(scenario, method, ranks):
    status, output = python(RANKS / "children.py", scenario, method, ranks=ranks, seconds=60)
    assert status == 0, output
    assert f"the job has {ranks or 1}.0 ranks" in output


def test_a_job_with_neither_mpi_nor_a_store_is_refused():
    status, output = python("-c", "import gradweave; gradweave.world()", WORLD_SIZE="2")
    assert status == 1
    assert "this job has 2 processes, but MPI's world has 1" in output
    assert "set MASTER_ADDR and MASTER_PORT" in output


@pytest.mark.parametrize(("socket", "is_child"), [("inherited", True), ("new", False)])
def test_pmi_ranks_are_told_apart_by_their_sockets(socket, is_child):
    """MPICH's launcher gives a nested job's ranks the same variables again."""
    parent = f"""if True:
        import os, socket, subprocess, sys
        os.dup2(socket.socketpair()[0].detach(), 9)
        import gradweave
        if {socket == "new"}:
            os.dup2(socket.socketpair()[0].detach(), 9)
        asks = "import gradweave; print(gradweave._launcher.is_child())"
        subprocess.run([sys.executable, "-c", asks], pass_fds=[9])
    """
    assert python("-c", parent, PMI_RANK="0", PMI_FD="9") == (0, f"{is_child}\n")
