"""Exact or compressed gradient exchange, on NumPy arrays and torch tensors.

Options are the library's strings, such as "codec=4bit, op=mean". `gradweave.torch` has the hook
for DistributedDataParallel.
"""

import importlib
from typing import TYPE_CHECKING

from . import _nvidia  # noqa: F401 (before any module that loads the extension)
from ._collectives import (
    Audit,
    Request,
    allreduce,
    audit,
    barrier,
    broadcast,
    forget,
    iallreduce,
    reduce,
)
from ._engine import Engine, world
from ._errors import (
    ArgumentError,
    Error,
    FileError,
    FormatError,
    MismatchError,
    NetworkError,
    NonFiniteError,
    OptionError,
    OutOfMemoryError,
    PeerTimeoutError,
    StateError,
)
from ._native import ffi as _ffi
from ._native import lib as _lib
from ._optimizer import Update
from ._parts import allgather, alltoall, gather, reduce_scatter, scatter
from ._sync import Step, Sync
from ._table import Table

__version__: str = _ffi.string(_lib.gw_version()).decode()

__all__ = [
    "ArgumentError",
    "Audit",
    "Engine",
    "Error",
    "FileError",
    "FormatError",
    "MismatchError",
    "NetworkError",
    "NonFiniteError",
    "OptionError",
    "OutOfMemoryError",
    "PeerTimeoutError",
    "Request",
    "StateError",
    "Step",
    "Sync",
    "Table",
    "Update",
    "allgather",
    "allreduce",
    "alltoall",
    "audit",
    "barrier",
    "broadcast",
    "forget",
    "gather",
    "iallreduce",
    "reduce",
    "reduce_scatter",
    "scatter",
    "world",
]

if TYPE_CHECKING:
    from . import lightning as lightning
    from . import torch as torch
    from . import transformers as transformers
else:

    def __getattr__(name: str) -> object:
        # PyTorch and the frameworks are optional, and take seconds to import.
        if name in ("lightning", "torch", "transformers"):
            return importlib.import_module(f".{name}", __name__)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
