"""The library's statuses as exceptions."""

import re

from ._native import ffi, lib


class Error(RuntimeError):
    """A failure of the library, with its message. A RuntimeError, as torch.distributed's are."""

    status: str = ""
    """The name of the C status, such as "GW_ERR_MPI"."""


class ArgumentError(Error, ValueError):
    """An argument of this rank or of another is not valid."""

    status = "GW_ERR_ARGUMENT"


class OptionError(Error, ValueError):
    """A bad option string."""

    status = "GW_ERR_OPTION"


class MismatchError(Error, ValueError):
    """The ranks disagree, or a call contradicts an earlier one under its name."""

    status = "GW_ERR_MISMATCH"


class StateError(Error):
    """A call out of order, or on something that is closed or has failed."""

    status = "GW_ERR_STATE"


class OutOfMemoryError(Error, MemoryError):
    """Memory ran out, or a table has reached its limit."""

    status = "GW_ERR_MEMORY"


class PeerTimeoutError(Error, TimeoutError):
    """A peer did not come. The engine has failed."""

    status = "GW_ERR_TIMEOUT"


class NetworkError(Error, ConnectionError):
    """A rank has died, or cannot be reached. The engine has failed."""

    status = "GW_ERR_NETWORK"


class FileError(Error, OSError):
    """A file cannot be read or written."""

    status = "GW_ERR_IO"


class FormatError(Error, ValueError):
    """A file is damaged, foreign, or from a later release."""

    status = "GW_ERR_FORMAT"


class NonFiniteError(Error, ValueError):
    """A table refused a NaN or an infinity. No row has changed."""

    status = "GW_ERR_NONFINITE"


_CLASSES = {kind.status: kind for kind in Error.__subclasses__()}


def check(status: int) -> None:
    """Raises the calling thread's last error, unless `status` is GW_OK."""
    if status == lib.GW_OK:
        return
    message = ffi.string(lib.gw_last_error()).decode(errors="replace")
    if status == lib.GW_ERR_ARGUMENT:
        # Only a refusal passes NULL; see Resource._refusing().
        cause = "an argument was refused there, with an exception that says why"
        message = re.sub(r"(on rank \d+: ).* is NULL", rf"\1{cause}", message)
    name = ffi.string(ffi.cast("gw_status", status))
    error = _CLASSES.get(name, Error)(message)
    error.status = name
    raise error
