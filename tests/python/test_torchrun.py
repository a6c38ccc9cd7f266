"""Jobs without MPI, under each launcher."""

import os
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from test_jobs import RANKS, python

from gradweave import _store

PROGRAM = RANKS / "launched.py"
CLUSTER = Path(__file__).resolve().parents[1] / "bench" / "cluster"


@pytest.mark.parametrize(
    ("scenario", "launcher", "ranks", "says"),
    [
        ("groups", "torchrun", 3, 3 * ["UCX"]),
        ("one_rank_never_attaches", "torchrun", 2, 2 * ["UCX"]),
        ("spawned", None, None, 2 * ["UCX"]),
        ("by_file", "mpirun", 2, 2 * ["MPI"]),
    ],
)
def test_attach(scenario, launcher, ranks, says, tmp_path):
    status, output = python(
        PROGRAM, scenario, ranks=ranks, launcher=launcher, seconds=120, FOLDER=str(tmp_path)
    )
    assert status == 0, output
    assert [part[:3] for part in output.split("trained on ")[1:]] == says, output


@pytest.mark.parametrize(
    ("names", "interface"),
    [("lo", "lo"), ("=nowhere,lo", "lo"), ("l", None), ("^docker0,lo", None)],
)
def test_only_a_whole_name_for_nccl_chooses_the_interface(names, interface, monkeypatch):
    monkeypatch.delenv("GLOO_SOCKET_IFNAME", raising=False)
    monkeypatch.setenv("NCCL_SOCKET_IFNAME", names)
    assert _store._named_interface() == interface


def tasks(*arguments, **variables):
    """Two, with the variables that srun gives them without an MPI plugin."""
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        variables |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free.getsockname()[1])}

    def task(rank):
        place = {"SLURM_PROCID": rank, "SLURM_LOCALID": rank, "SLURM_STEP_NUM_TASKS": "2"}
        return python(*arguments, seconds=120, **place, **variables)

    with ThreadPoolExecutor() as pool:
        return list(pool.map(task, "01"))


def test_srun_needs_no_mpi():
    for status, output in tasks(PROGRAM, "by_gradweave"):
        assert status == 0, output
        assert "trained on UCX" in output


def test_an_exception_is_named_on_the_other_ranks():
    program = "import gradweave as gw; 1 / (1 - gw.world().rank); gw.barrier()"
    (status, output), _ = tasks("-c", program)
    assert status == 1
    assert "rank 1 gave up: it has ended with ZeroDivisionError" in output


def test_a_killed_rank_ends_in_a_finished_run(tmp_path):
    job = "--max_restarts=1", PROGRAM, "restarts"
    status, output = python(*job, ranks=2, launcher="torchrun", seconds=180, FOLDER=str(tmp_path))
    assert status == 0, output
    assert "rank 1 has died" in output
    assert output.count("attempt 1 has finished from step 4") == 2, output


# What Debian's installer and Docker leave: the name of the store's host stands for its loopback
# there, the other host has IPv6 only on its own, and /dev/shm is small.
AWKWARD_HOST = """
    export RANK=$OMPI_COMM_WORLD_RANK WORLD_SIZE=$OMPI_COMM_WORLD_SIZE TORCHELASTIC_RUN_ID=job
    export MASTER_ADDR=host1 MASTER_PORT=29500
    mount -t tmpfs -o size=64m none /dev/shm
    if [ $(hostname) = host1 ]; then
        sed 's/^198.18.0.1 /127.0.1.1 /' /etc/hosts >/dev/shm/hosts
        mount --bind /dev/shm/hosts /etc/hosts
    elif [ -e /proc/sys/net/ipv6 ]; then
        echo 1 >/proc/sys/net/ipv6/conf/eth0/disable_ipv6
    fi
    exec env -u GLOO_SOCKET_IFNAME "$@"
"""


def test_awkward_hosts_find_each_other(tmp_path):
    if os.geteuid() != 0 or subprocess.run([CLUSTER, "1", "1", "1gbit", "true"]).returncode != 0:
        pytest.skip("test hosts cannot be made here")
    (tmp_path / "host").write_text(AWKWARD_HOST)
    program = "import gradweave as gw, numpy; print(gw.allreduce('a', numpy.ones(2 << 23)).min())"
    job = [CLUSTER, "2", "2", "10gbit", "unshare", "--mount", "sh", "-e", tmp_path / "host"]
    ended = subprocess.run(
        [
            *job,
            "env",
            *(f"{n}={v}" for n, v in os.environ.items() if n.startswith("PYTHON")),
            sys.executable,
            "-c",
            program,
        ],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert ended.stdout.count("4.0") == 4, ended.stderr
