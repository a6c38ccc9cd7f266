"""The library's statuses as exceptions."""

from ._native import ffi, lib


class Error(RuntimeError):
    """A failure of the library, with its message. A RuntimeError, as torch.distributed's are."""

    status: str = ""
    """The name of the C status, such as "GW_ERR_MPI"."""


class ArgumentError(Error, ValueError):
    """An argument of this rank or of another is not valid."""


class OptionError(Error, ValueError):
    """A bad option string."""


class MismatchError(Error, ValueError):
    """The ranks disagree, or a call contradicts an earlier one under its name."""


class StateError(Error):
    """A call out of order, or on something that is closed or has failed."""


class OutOfMemoryError(Error, MemoryError):
    """Memory ran out, or a table has reached its limit."""


class PeerTimeoutError(Error, TimeoutError):
    """A peer did not come. The engine has failed."""


class FileError(Error, OSError):
    """A file cannot be read or written."""


class FormatError(Error, ValueError):
    """A file is damaged, foreign, or from a later release."""


class NonFiniteError(Error, ValueError):
    """A table refused a NaN or an infinity. No row has changed."""


_CLASSES: dict[int, type[Error]] = {
    lib.GW_ERR_ARGUMENT: ArgumentError,
    lib.GW_ERR_OPTION: OptionError,
    lib.GW_ERR_MISMATCH: MismatchError,
    lib.GW_ERR_STATE: StateError,
    lib.GW_ERR_MEMORY: OutOfMemoryError,
    lib.GW_ERR_TIMEOUT: PeerTimeoutError,
    lib.GW_ERR_IO: FileError,
    lib.GW_ERR_FORMAT: FormatError,
    lib.GW_ERR_NONFINITE: NonFiniteError,
}


def failure(status: int, message: str) -> Error:
    error = _CLASSES.get(status, Error)(message)
    error.status = ffi.string(ffi.cast("gw_status", status))
    return error


def check(status: int) -> None:
    """Raises the calling thread's last error, unless `status` is GW_OK."""
    if status == lib.GW_OK:
        return
    message = ffi.string(lib.gw_last_error()).decode(errors="replace")
    if status == lib.GW_ERR_ARGUMENT and " is NULL" in message:
        # Only a refusal passes NULL.
        message += " (an argument was refused there, with an exception that says why)"
    raise failure(status, message)
