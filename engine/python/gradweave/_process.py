"""What the whole process shares: the choice of MPI, its start and end, and Ctrl-C."""

import contextlib
import os
import signal
import sys
import threading
from collections.abc import Callable
from typing import Any

from . import _launcher, _mpi
from ._arguments import option
from ._errors import StateError
from ._native import ffi, lib

_LAUNCHER_SIZES = [size for _, size, _ in _launcher.PLACES]

owns_mpi = False


def no_rank() -> Exception:
    return StateError(
        "this process is a child of a rank, such as a DataLoader's worker, and is no rank itself. "
        "Make the call in the process that the launcher started, and there under "
        '`if __name__ == "__main__":`, since a spawned child imports the main module again. '
        "A notebook that forks its ranks must not have used gradweave before; restart it"
    )


def _announced_size(*names: str) -> int:
    return next((int(os.environ[n]) for n in names if os.environ.get(n, "").isdecimal()), 1)


def _start_mpi() -> int:
    """Unless it runs. Returns the size of its world."""
    global owns_mpi
    _mpi.load()
    if not lib.gw_py_mpi_state().started:
        owns_mpi = lib.gw_py_mpi_start()
    return int(lib.gw_py_mpi_state().size)


def _has_store(processes: int) -> bool:
    if _launcher.group_size() is not None:
        return True
    place = _launcher.place()
    has_address = {"MASTER_ADDR", "MASTER_PORT"} <= os.environ.keys()
    return place is not None and place[1] == processes and (processes == 1 or has_address)


def _suits_the_launcher() -> bool:
    """Open MPI speaks only PMIx, and ends the process under Slurm's PMI-2."""
    _mpi.load()
    return "PMIX_RANK" in os.environ or b"Open MPI" not in ffi.string(lib.gw_py_mpi_version())


def _should_try_mpi(processes: int, all_call: bool) -> bool:
    """For a job that could do without."""
    if (
        _launcher.forked_from_mpi
        or option(os.environ.get("GRADWEAVE_OPTIONS", ""), "transport") == "ucx"
    ):
        return False
    if _mpi.runs() or not lib.GW_PY_UCX:
        return "TORCHELASTIC_RUN_ID" not in os.environ or processes == 1
    has_all = all_call and (_launcher.place() or (0, processes))[1] >= processes
    is_own = _launcher.is_of_mpi() and not _launcher.has_inherited_its_rank()
    return has_all and is_own and _suits_the_launcher()


def uses_mpi(*, all_call: bool = True) -> bool:
    """Whether engines are to be of MPI, which then runs. Otherwise ranks meet in a store.

    MPI's start waits for all ranks, so it needs `all_call`.
    """
    if _launcher.is_child():
        raise no_rank()
    processes = _launcher.group_size() or _announced_size("WORLD_SIZE", *_LAUNCHER_SIZES)
    has_store = _has_store(processes)
    ranks, fault = 0, "MPI's world has 1"
    try:
        if not has_store or _should_try_mpi(processes, all_call):
            ranks = _start_mpi()
    except StateError as error:
        fault = str(error)
    _launcher.claim()
    if has_store:
        return ranks >= processes
    if ranks < min(processes, 2):
        raise StateError(
            f"this job has {processes} processes, but {fault}. To do without MPI, start it with "
            "torchrun, set MASTER_ADDR and MASTER_PORT, or first call "
            "torch.distributed.init_process_group()"
        )
    return True


def fortran_handle(comm: Any) -> int:
    """Of an mpi4py communicator, once it is known to belong to the library's own MPI."""
    mpi = sys.modules.get("mpi4py.MPI")
    if mpi is None or not isinstance(comm, mpi.Comm):
        raise TypeError(f"comm is a {type(comm).__name__}, not an mpi4py communicator")
    if _launcher.is_child():
        raise no_rank()
    _mpi.load()
    ours = ffi.string(lib.gw_py_mpi_version()).decode(errors="replace").strip()
    theirs = mpi.Get_library_version().strip("\0 \t\n")
    if ours != theirs or not lib.gw_py_mpi_state().running:
        state = "is not running" if ours == theirs else f"is not mpi4py's ({theirs[:60]})"
        raise StateError(f"gradweave's MPI ({ours[:60]}) {state}")
    return int(comm.py2f())


def is_crashing() -> bool:
    """Whether the interpreter is ending because of an uncaught exception."""
    # Test runners and shells leave the exceptions that they handled there too.
    traceback = getattr(sys, "last_traceback", None)
    return traceback is not None and traceback.tb_frame.f_back is None and not hasattr(sys, "ps1")


def abort_job() -> None:
    """Ends all ranks, since the others may be waiting for this one outside the library."""
    if lib.gw_py_mpi_state().size > 1:
        for stream in (sys.stdout, sys.stderr):
            with contextlib.suppress(AttributeError, OSError, ValueError):
                stream.flush()
        lib.gw_py_mpi_abort()


def on_interrupt(action: Callable[[], None]) -> None:
    """Has a thread run `action` at each Ctrl-C, which Python cannot heed inside a C call.

    Does nothing off the main thread, or if the program has the signals' wake-up descriptor.
    """
    if threading.current_thread() is not threading.main_thread():
        return
    signals, wakeup = os.pipe()
    os.set_blocking(wakeup, False)
    earlier = signal.set_wakeup_fd(wakeup, warn_on_full_buffer=False)
    if earlier != -1:
        signal.set_wakeup_fd(earlier)
        os.close(signals)
        os.close(wakeup)
        return

    def watch() -> None:
        while numbers := os.read(signals, 256):
            raises = signal.getsignal(signal.SIGINT) is signal.default_int_handler
            if raises and signal.SIGINT in numbers:
                action()

    def keep_from_child() -> None:
        current = signal.set_wakeup_fd(-1)
        if current != wakeup:
            signal.set_wakeup_fd(current)

    os.register_at_fork(after_in_child=keep_from_child)
    threading.Thread(target=watch, name="gradweave-interrupts", daemon=True).start()
