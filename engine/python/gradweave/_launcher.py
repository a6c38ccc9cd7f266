"""What the launcher has made of this process: a rank, and which, or only a rank's child.

A child inherits the variables by which the launcher names the rank. If it made an engine, it would
claim that rank a second time and hang. A new launcher gives its processes new values.
"""

import contextlib
import ctypes
import multiprocessing
import os
import sys
from pathlib import Path

from . import _mpi

# Holds the pid of the process that first imported the package, and what _identity() was there.
_OWNER = "GRADWEAVE_RANK_PROCESS"
_MPI_IDENTITY = ("PMIX_NAMESPACE", "PMIX_RANK", "PMI_RANK", "PMI_PORT", "PMI_ID")
_TORCH_IDENTITY = ("TORCHELASTIC_RUN_ID", "RANK", "SLURM_PROCID")
# The rank, the size and the local rank, as Open MPI, MPICH, Slurm and torchrun announce them.
PLACES = (
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK"),
    ("PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID"),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID"),
)
_TORCH_PLACE = ("RANK", "WORLD_SIZE", "LOCAL_RANK")
_PLACE = "GRADWEAVE_RANK_PLACE"  # in the owner's world()
_CLAIM = "gradweave-rank"
_MFD_CLOEXEC = 1


def _values(names: tuple[str, ...]) -> str:
    return ",".join(os.environ[name] for name in names if name in os.environ)


def is_of_mpi() -> bool:
    """Whether an MPI's launcher is the innermost one."""
    return bool(_values(_MPI_IDENTITY)) and "TORCHELASTIC_RUN_ID" not in os.environ


def _identity() -> str:
    """Of the rank that a launcher has made this process or an ancestor. Empty if none has."""
    if is_of_mpi():
        return _values(_MPI_IDENTITY)
    return _values(_TORCH_IDENTITY).replace(";", ",") if (place() or (0, 1))[1] > 1 else ""


def _descends_from_singleton() -> bool:
    """Started without a launcher, Open MPI sets variables that only children have in os.environ."""
    return os.environ.get("OMPI_MCA_ess") == "singleton" and is_of_mpi()  # noqa: SIM112


def place() -> tuple[int, ...] | None:
    """The rank, size and local rank, if the launcher has announced them. Also in a child."""
    if _descends_from_singleton():
        return 0, 1, 0
    for rank, size, local in PLACES if is_of_mpi() else (_TORCH_PLACE, *PLACES):
        with contextlib.suppress(KeyError, ValueError):
            return int(os.environ[rank]), int(os.environ[size]), int(os.environ.get(local, 0))
    return None if is_of_mpi() else (0, 1, 0)


def group_size() -> int | None:
    """Of torch.distributed's world, if it has one. Imports nothing."""
    dist = sys.modules.get("torch.distributed")
    return dist.get_world_size() if dist and getattr(dist, "is_initialized", bool)() else None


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
    os.environ.pop(_PLACE, None)
    return _become_owner()


_owner = _find_owner()
_inherited = _identity()  # a function of mp.spawn that sets RANK itself is a rank
_has_engine = False
_forked_from_rank = False
forked_from_mpi = False  # which the child cannot use


def _note_fork() -> None:
    global _forked_from_rank, forked_from_mpi
    _forked_from_rank |= _has_engine or group_size() is not None
    forked_from_mpi |= _mpi.runs()


os.register_at_fork(after_in_child=_note_fork)


def in_multiprocessing() -> bool:
    # A child imports the main module again before it learns of its parent.
    importing = getattr(multiprocessing.current_process(), "_inheriting", False)
    return importing or multiprocessing.parent_process() is not None


def _has_claimed(pid: int) -> bool:
    for descriptor in Path(f"/proc/{pid}/fd").glob("*"):
        with contextlib.suppress(OSError):
            if str(descriptor.readlink()).startswith(f"/memfd:{_CLAIM}"):
                return True
    return False


def claim() -> None:
    """Shows that this process is a rank, also to children that have an earlier environment."""
    global _owner, _has_engine
    _owner = _become_owner()
    if not _has_engine:
        # Not os.memfd_create(), which a Python built for an old C library lacks, as conda's does.
        ctypes.CDLL(None).memfd_create(_CLAIM.encode(), _MFD_CLOEXEC)
    _has_engine = True


def announce(*own: int) -> None:
    """Tells later children the place, which no launcher may have, as under mp.spawn."""
    os.environ[_PLACE] = ",".join(map(str, own))


def place_of_ancestor() -> tuple[int, ...] | None:
    return tuple(map(int, os.environ[_PLACE].split(","))) if _PLACE in os.environ else place()


def _was_started_as_rank() -> bool:
    """torchrun's --run-path makes workers by multiprocessing, and names their ranks only then."""
    initial = Path("/proc/self/environ").read_bytes().split(b"\0")
    rank = os.environb.get(b"RANK")
    return is_of_mpi() or rank is None or b"RANK=" + rank in initial


def has_inherited_its_rank() -> bool:
    """Whether the launcher's variables were meant for an ancestor."""
    if _descends_from_singleton():
        return True
    is_worker = _owner != os.getpid() or (in_multiprocessing() and _was_started_as_rank())
    return is_worker and _identity() == _inherited != ""


def is_child() -> bool:
    """Whether this process descends from a rank, and is none itself."""
    if _forked_from_rank or _has_engine or group_size() is not None:
        return _forked_from_rank
    if forked_from_mpi:  # until it makes a process group, as Lightning's ddp_fork does
        return True
    if _identity():
        return has_inherited_its_rank()
    # Without a launcher, each worker of a process that has no engine may be a job of one.
    with contextlib.suppress(OSError):
        return _owner != os.getpid() and in_multiprocessing() and _has_claimed(_owner)
    return False
