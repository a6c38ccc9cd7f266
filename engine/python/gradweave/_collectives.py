"""The collectives on whole arrays, and their requests."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar, overload

from ._arguments import (
    FLOATS,
    Array,
    ArrayT,
    Buffer,
    buffer,
    follow_stream,
    forbid_resizing,
    number,
    out_buffer,
    text,
)
from ._engine import Engine, Member, world
from ._errors import Error
from ._native import ffi, lib

_ResultT = TypeVar("_ResultT")

_NO_ALLREDUCE = (b"?", ffi.NULL, ffi.NULL, 1, lib.GW_F32, ffi.NULL)


@dataclass(frozen=True)
class Audit:
    """What a codec did to one tensor in its last step, on all ranks and in the result's units."""

    error: float
    """The norm of what the codings lost, over that of what they coded."""
    residual: float
    """The root of the residuals' summed squares, per value; 0 if there are none."""
    input: float
    """The same measure of the values that were given to the codings."""


class Request(Generic[_ResultT]):
    """A call in flight. Its arrays are the library's until wait() returns or done() is true.

    Calls such as iallreduce() return one; do not construct it.
    """

    def __init__(
        self,
        owner: Engine | Member,
        function: Callable[..., int],
        *arguments: object,
        holds: tuple[Buffer, ...],
        result: _ResultT,
        explain: Callable[[Error], None] | None = None,
        name: str | None = None,
    ) -> None:
        self._name = name
        self._owner, self._result, self._explain = owner, result, explain
        self._error: Error | None = None
        self._slot = ffi.new("gw_request **")
        for data in holds:
            forbid_resizing(data)
        owner._arrays[self] = holds
        self._advance(owner._call, function, *arguments, self._slot)

    def _advance(self, call: Callable[..., None], *arguments: object) -> None:
        with self._owner._lock:
            if self._error is not None:
                raise self._error
            try:
                call(*arguments, holds=self._owner._arrays.get(self))
            except Error as error:
                self._error = error if self._slot[0] == ffi.NULL else None
                if self._explain is not None:
                    self._explain(error)
                raise
            finally:
                if self._slot[0] == ffi.NULL:
                    self._owner._arrays.pop(self, None)

    def wait(self) -> _ResultT:
        """Returns what the blocking call would have, or raises as it would."""
        self._advance(self._owner._engine._run, lib.gw_request_wait, self._slot)
        return self._result

    def done(self) -> bool:
        """Completes the request if that needs no waiting, and says whether it has."""
        done = ffi.new("int *")
        self._advance(self._owner._engine._run, lib.gw_request_test, self._slot, done)
        return bool(done[0])


def _operands(
    name: str, array: Array, options: str, out: Array | None
) -> tuple[tuple[Any, ...], tuple[Buffer, Buffer]]:
    source = buffer(array, "the array", writes=out is None)
    target = source if out is None else out_buffer(out, source, source.size)
    follow_stream(source.gpu)
    where = source.pointer, target.pointer, source.size, FLOATS[source.dtype]
    return (text(name), *where, text(options)), (source, target)


@overload
def allreduce(
    name: str, array: ArrayT, options: str = "", *, out: None = None, engine: Engine | None = None
) -> ArrayT: ...
@overload
def allreduce(
    name: str, array: Array, options: str = "", *, out: ArrayT, engine: Engine | None = None
) -> ArrayT: ...
def allreduce(
    name: str,
    array: Array,
    options: str = "",
    *,
    out: Array | None = None,
    engine: Engine | None = None,
) -> Array:
    """Reduces `array` over all ranks, in place or into `out`, and returns the result.

    Collective. `name` keys the plan and its residuals: another size, type or options under it is
    an error until forget().
    """
    engine = engine or world()
    with engine._refusing(lib.gw_allreduce, *_NO_ALLREDUCE):
        arguments, buffers = _operands(name, array, options, out)
    engine._call(lib.gw_allreduce, *arguments, holds=buffers)
    return array if out is None else out


def iallreduce(
    name: str, array: ArrayT, options: str = "", *, engine: Engine | None = None
) -> Request[ArrayT]:
    """Starts an allreduce() in place. Only the first call under a name waits for the peers."""
    engine = engine or world()
    with engine._refusing(lib.gw_allreduce, *_NO_ALLREDUCE):
        arguments, buffers = _operands(name, array, options, None)
    return Request(engine, lib.gw_iallreduce, *arguments, holds=buffers, result=array, name=name)


def forget(name: str, *, engine: Engine | None = None) -> None:
    """Frees the plan and the residuals kept under `name`, after its request. Collective."""
    engine = engine or world()
    for request in list(engine._arrays):
        if isinstance(request, Request) and request._name == name:
            request.wait()
    with engine._refusing(lib.gw_forget, ffi.NULL):
        encoded = text(name)
    engine._call(lib.gw_forget, encoded)


def read_audit(owner: Engine | Member, function: Callable[..., int], name: str) -> Audit:
    found = ffi.new("gw_audit *")
    with owner._engine._lock:
        with owner._refusing(function, ffi.NULL, ffi.NULL):
            encoded = text(name)
        owner._call(function, encoded, found)
    return Audit(found.error, found.residual, found.input)


def audit(name: str, *, engine: Engine | None = None) -> Audit:
    """Of the last allreduce() or reduce_scatter() under `name`, with "audit=on". Collective."""
    return read_audit(engine or world(), lib.gw_audit_get, name)


def barrier(options: str = "", *, engine: Engine | None = None) -> None:
    """Returns once all ranks have called it. Takes the option `timeout`."""
    engine = engine or world()
    with engine._refusing(lib.gw_barrier, b"refused"):
        encoded = text(options)
    engine._call(lib.gw_barrier, encoded)


def broadcast(
    array: ArrayT, root: int = 0, options: str = "", *, engine: Engine | None = None
) -> ArrayT:
    """Copies the root's `array`, of any plain type, into that of every rank. Collective."""
    engine = engine or world()
    with engine._refusing(lib.gw_broadcast, ffi.NULL, 1, lib.GW_BYTE, 0, ffi.NULL):
        data = buffer(array, "the array", writes=root != engine.rank, dtypes=None)
        where = data.pointer, data.size * data.itemsize, lib.GW_BYTE
        arguments = *where, number("int", root), text(options)
        follow_stream(data.gpu)
    engine._call(lib.gw_broadcast, *arguments, holds=data)
    return array
