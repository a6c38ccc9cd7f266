"""Tells a rank from its children.

A child inherits the variables by which the launcher names the rank. If it started MPI, it would
claim that rank a second time and hang. A new launcher gives its processes new values.
"""

import contextlib
import ctypes
import functools
import multiprocessing
import os
from pathlib import Path

from . import _mpi

# Holds the pid of the process that first imported the package, and what _identity() was there.
_OWNER = "GRADWEAVE_RANK_PROCESS"
_IDENTITY = ("PMIX_NAMESPACE", "PMIX_RANK", "PMI_RANK", "PMI_PORT", "PMI_ID")
# The rank, the size and the local rank, as Open MPI, MPICH and Slurm announce them.
PLACES = (
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK"),
    ("PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID"),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID"),
)
_CLAIM = "gradweave-rank"
_MFD_CLOEXEC = 1


def _identity() -> str:
    """Of the rank that a launcher has made this process or an ancestor. Empty if none has."""
    return ",".join(os.environ[name] for name in _IDENTITY if name in os.environ)


def _pmi_socket() -> str:
    """PMI has no variable for the job, but each of its ranks has a socket of its own."""
    with contextlib.suppress(KeyError, OSError):
        target = str(Path("/proc/self/fd", os.environ["PMI_FD"]).readlink())
        return target if target.startswith("socket:") else ""
    return ""


def _become_owner() -> int:
    os.environ[_OWNER] = f"{os.getpid()};{_identity()};{_pmi_socket()}"
    return os.getpid()


def _find_owner() -> int:
    with contextlib.suppress(KeyError, ValueError):
        pid, identity, socket = os.environ[_OWNER].split(";")
        if identity == _identity() and _pmi_socket() in (socket, ""):
            return int(pid)
    return _become_owner()


_owner = _find_owner()
_forked_from_mpi = False


def _note_fork() -> None:
    global _forked_from_mpi
    _forked_from_mpi |= _mpi.runs()


os.register_at_fork(after_in_child=_note_fork)


def _in_multiprocessing() -> bool:
    # A child imports the main module again before it learns of its parent.
    importing = getattr(multiprocessing.current_process(), "_inheriting", False)
    return importing or multiprocessing.parent_process() is not None


def _descends_from_singleton() -> bool:
    """Started without a launcher, Open MPI sets variables that only children have in os.environ."""
    return os.environ.get("OMPI_MCA_ess") == "singleton" and bool(_identity())  # noqa: SIM112


def _has_claimed(pid: int) -> bool:
    for descriptor in Path(f"/proc/{pid}/fd").glob("*"):
        with contextlib.suppress(OSError):
            if str(descriptor.readlink()).startswith(f"/memfd:{_CLAIM}"):
                return True
    return False


@functools.cache
def claim() -> None:
    """Shows that this process runs MPI, also to children that have an earlier environment."""
    global _owner
    _owner = _become_owner()
    # Not os.memfd_create(), which a Python built for an old C library lacks, as conda's does.
    ctypes.CDLL(None).memfd_create(_CLAIM.encode(), _MFD_CLOEXEC)


def is_child() -> bool:
    """Whether this process descends from a rank, and is none itself."""
    if _forked_from_mpi or _descends_from_singleton():
        return True
    if _identity():
        return _owner != os.getpid() or _in_multiprocessing()
    # Without a launcher, each worker of a process that runs no MPI may be a job of one.
    with contextlib.suppress(OSError):
        return _owner != os.getpid() and _in_multiprocessing() and _has_claimed(_owner)
    return False


def place() -> tuple[int, ...] | None:
    """The rank, size and local rank of a child's ancestor, if the launcher has announced them."""
    if not _identity() or _descends_from_singleton():
        return 0, 1, 0
    for names in PLACES:
        with contextlib.suppress(KeyError, ValueError):
            return tuple(int(os.environ[name]) for name in names)
    return None
