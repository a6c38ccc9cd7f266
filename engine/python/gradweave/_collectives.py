"""The collectives on whole arrays, and their requests."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar, overload

from ._arguments import Array, ArrayT, follow_stream, note_write, number, plain, text
from ._calls import Call, move, reduction, result, run, type_and_options
from ._engine import Engine, Member, world
from ._errors import Error
from ._layout import Operand, Order, order_of, spell_shape, squeezed
from ._native import ffi, lib
from ._repeats import remember, repeat

_ResultT = TypeVar("_ResultT")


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
        holds: tuple[Operand, ...],
        result: _ResultT,
        explain: Callable[[Error], None] | None = None,
        name: str | None = None,
    ) -> None:
        self._name = name
        self._owner, self._result, self._explain = owner, result, explain
        self._error: Error | None = None
        self._slot = ffi.new("gw_request **")
        self._operands = holds
        for operand in holds:
            operand.lend()
            operand.note_write()
        follow_stream(holds[0].gpu)
        owner._arrays[self] = holds
        self._advance(owner._call, function, *arguments, self._slot)

    def _advance(self, call: Callable[..., None], *arguments: object) -> None:
        with self._owner._lock:
            if self._error is not None:
                raise self._error
            try:
                call(*arguments, holds=self._operands or None)
                if self._slot[0] == ffi.NULL:
                    self._deliver()
            except Error as error:
                self._error = error if self._slot[0] == ffi.NULL else None
                if self._explain is not None:
                    self._explain(error)
                raise
            finally:
                if self._slot[0] == ffi.NULL:
                    self._owner._arrays.pop(self, None)

    def _deliver(self) -> None:
        for operand in self._operands:
            operand.check_memory()
            operand.deliver()
            operand.check_target()
        self._operands = ()

    def wait(self) -> _ResultT:
        """Returns what the blocking call would have, or raises as it would."""
        self._advance(self._owner._engine._run, lib.gw_request_wait, self._slot)
        return self._result

    def done(self) -> bool:
        """Completes the request if that needs no waiting, and says whether it has."""
        done = ffi.new("int *")
        self._advance(self._owner._engine._run, lib.gw_request_test, self._slot, done)
        return bool(done[0])


def _allreduce_call(
    engine: Engine,
    name: str,
    array: Array,
    options: str,
    out: Any,
    order: Order | None,
    *,
    receives: bool = True,
) -> Call:
    in_place = receives and out is None
    values = plain(array, "the array", writes=in_place)
    order = order_of(values) if order is None else order
    source = Operand(array, values, "the array", order, writes=in_place).copy_in()
    operands: tuple[Operand, ...] = (source,)
    if receives and out is not None:
        operands = source, result(out, values, values.shape, order)
    where = source.pointer, operands[-1].pointer, source.size
    shape = squeezed(values.shape)
    rest = type_and_options(engine, name, source.dtype, options, shape, order)
    return Call((text(name), *where, *rest), operands, order, shape)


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

    Collective. `name` keys the plan and its residuals: another size, type or options under it is an
    error until forget(). `out` needs only the result's type and size. An array that takes a result
    must be writable, and its values must not share memory, as those of expand() do.
    """
    engine = engine or world()
    arrays = (array,) if out is None else (array, out)
    with engine._lock:
        if repeated := repeat(engine, name, options, arrays):
            arguments, views = repeated
            engine._run(lib.gw_allreduce, engine._handle, *arguments, holds=views)
            note_write(views[-1])
        else:
            prepare = functools.partial(_allreduce_call, engine, name, array, options, out)
            make = functools.partial(run, engine, lib.gw_allreduce)
            remember(engine, name, options, reduction(engine, name, prepare, make)[0])
    return arrays[-1]


def iallreduce(
    name: str, array: ArrayT, options: str = "", *, engine: Engine | None = None
) -> Request[ArrayT]:
    """Starts an allreduce() in place. It waits for the peers only if the name or shape is new."""
    engine = engine or world()

    def start(arguments: tuple[Any, ...], holds: tuple[Operand, ...]) -> Request[ArrayT]:
        return Request(engine, lib.gw_iallreduce, *arguments, holds=holds, result=array, name=name)

    def make(call: Call) -> Request[ArrayT]:
        known = engine._layouts.get(name)
        request = start(call.arguments, call.operands)
        if known is not None and known.shape != call.shape:
            request.wait()  # with a plan already made, only this reports other layouts
        return request

    with engine._lock:
        if repeated := repeat(engine, name, options, (array,)):
            arguments, (view,) = repeated
            return start(arguments, (Operand(array, view, "the array", writes=True),))
        prepare = functools.partial(_allreduce_call, engine, name, array, options, None)
        call, request = reduction(engine, name, prepare, make)
        remember(engine, name, options, call)
    return request


def reduce(
    name: str,
    array: ArrayT,
    root: int = 0,
    options: str = "",
    *,
    out: ArrayT | None = None,
    engine: Engine | None = None,
) -> ArrayT | None:
    """An allreduce() for the root alone, in place or into `out`. Collective.

    The other ranks keep their arrays and get None, and their `out` is ignored.
    """
    engine = engine or world()

    def prepare(order: Order | None) -> Call:
        receives = number("int", root) == engine.rank
        call = _allreduce_call(engine, name, array, options, out, order, receives=receives)
        return call._replace(arguments=(*call.arguments[:-1], root, call.arguments[-1]))

    make = functools.partial(run, engine, lib.gw_reduce)
    total: ArrayT = reduction(engine, name, prepare, make)[1]
    return total if engine.rank == root else None


def forget(name: str, *, engine: Engine | None = None) -> None:
    """Frees the plan and the residuals kept under `name`, after its request. Collective."""
    engine = engine or world()
    for request in list(engine._arrays):
        if isinstance(request, Request) and request._name == name:
            request.wait()
    with engine._checking():
        encoded = text(name)
    with engine._lock:
        engine._call(lib.gw_forget, encoded)
        engine._layouts.pop(name, None)


def read_audit(owner: Engine | Member, function: Callable[..., int], name: str) -> Audit:
    found = ffi.new("gw_audit *")
    with owner._engine._lock:
        with owner._checking():
            encoded = text(name)
        owner._call(function, encoded, found)
    return Audit(found.error, found.residual, found.input)


def audit(name: str, *, engine: Engine | None = None) -> Audit:
    """Of the last reduction under `name`, with "audit=on". Collective."""
    return read_audit(engine or world(), lib.gw_audit_get, name)


def barrier(options: str = "", *, engine: Engine | None = None) -> None:
    """Returns once all ranks have called it. Takes the option `timeout`."""
    engine = engine or world()
    with engine._checking():
        encoded = text(options)
    engine._call(lib.gw_barrier, encoded)


def broadcast(
    array: ArrayT, root: int = 0, options: str = "", *, engine: Engine | None = None
) -> ArrayT:
    """Copies the root's `array`, of any plain type, into that of every rank. Collective."""
    engine = engine or world()

    def prepare(order: Order | None) -> Call:
        receives = number("int", root) != engine.rank
        values = plain(array, "the array", writes=receives, dtypes=None)
        order = order_of(values) if order is None else order
        data = Operand(array, values, "the array", order, writes=receives)
        if not receives:
            data.copy_in()
        arguments = data.pointer, data.size * data.itemsize, lib.GW_BYTE, root, text(options)
        expected = {"type": data.dtype, "shape": spell_shape(values.shape)}
        return Call(arguments, (data,), order, expected=expected)

    move(engine, lib.gw_broadcast, prepare)
    return array
