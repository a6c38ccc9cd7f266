"""What the whole process shares: MPI's start and end, and Ctrl-C."""

import contextlib
import os
import signal
import sys
import threading
from collections.abc import Callable
from typing import Any

from . import _launcher, _mpi
from ._errors import StateError
from ._native import ffi, lib

_LAUNCHER_SIZES = [size for _, size, _ in _launcher.PLACES]

owns_mpi = False


def no_rank() -> Exception:
    return StateError(
        "this process is a child of a rank, such as a DataLoader's worker, and is no rank itself. "
        "Make the call in the process that the launcher started, and there under "
        '`if __name__ == "__main__":`, since a spawned child imports the main module again'
    )


def no_mpi_world(processes: int, ranks: int) -> Exception:
    return StateError(
        f"this job has {processes} processes, but MPI's world has {ranks}. Start it with "
        f"`mpirun -np {processes} python ...` or `srun --mpi=pmix python ...`, from the MPI that "
        "gradweave was built with, and not with torchrun or multiprocessing; "
        "gradweave.torch.init_process_group() then sets up torch.distributed"
    )


def _announced_size(*names: str) -> int:
    return next((int(os.environ[n]) for n in names if os.environ.get(n, "").isdecimal()), 1)


def start_mpi() -> None:
    """Starts MPI unless it runs, and makes sure that its world is the whole job."""
    global owns_mpi
    if _launcher.is_child():
        raise no_rank()
    launched = _announced_size(*_LAUNCHER_SIZES)
    processes = _announced_size("WORLD_SIZE", *_LAUNCHER_SIZES)
    # Before MPI starts, since it aborts if several processes claim the same rank.
    if "TORCHELASTIC_RUN_ID" in os.environ and processes != launched:
        raise no_mpi_world(processes, launched)

    _mpi.load()
    if not lib.gw_py_mpi_state().started:
        owns_mpi = lib.gw_py_mpi_start()
    _launcher.claim()
    if processes > 1 and lib.gw_py_mpi_state().size == 1:
        raise no_mpi_world(processes, 1)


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
