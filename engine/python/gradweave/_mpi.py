"""Loads MPI, which only a job that uses it needs to have.

Until load(), `lib.gw_py_mpi_state()` says that MPI has not started, whoever else may run it.
"""

import contextlib
import ctypes
import functools
import os
from pathlib import Path

from ._errors import StateError
from ._native import ffi, lib

_PLUGIN = Path(__file__).with_name("_mpi_plugin.so")
# Open MPI; MPICH and those of its ABI, under their own name, Debian's and Cray's.
_LIBRARIES = ("libmpi.so.40", "libmpi.so.12", "libmpich.so.12", "libmpi_cray.so.12")


@functools.cache
def load() -> None:
    if not _PLUGIN.exists():
        reason = "it was built without MPI"
    elif fault := lib.gw_py_mpi_load(bytes(_PLUGIN)):
        reason = ffi.string(fault).decode(errors="replace")
    else:
        return
    raise StateError(
        f"gradweave cannot load MPI: {reason}. Have that MPI's library in "
        "LD_LIBRARY_PATH, or install gradweave from source where your MPI's mpicc is in PATH"
    )


def runs() -> bool:
    """Whether anybody has started an MPI in this process, and not ended it. Loads nothing."""
    for name in _LIBRARIES:
        with contextlib.suppress(OSError):
            mpi = ctypes.CDLL(name, os.RTLD_NOLOAD)
            started, ended = ctypes.c_int(), ctypes.c_int()
            mpi.MPI_Initialized(ctypes.byref(started))
            mpi.MPI_Finalized(ctypes.byref(ended))
            if started and not ended:
                return True
    return bool(lib.gw_py_mpi_state().running)
