"""What the collectives share: their results' arrays, and the ranks' agreement on layouts.

The library adds and moves values by their places in memory, so all ranks must present them in one
order. Each offers the order in which it needs no copy; if the offers differ, all take C's.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from ._arguments import follow_stream, plain, type_name
from ._engine import Engine
from ._errors import MismatchError
from ._layout import Layout, Operand, Order, Shape, empty, spell_shape
from ._native import lib

_ORDER = "the order of the axes in memory"


class Call(NamedTuple):
    """A call whose arguments have been checked, with its arrays in one order."""

    arguments: tuple[Any, ...]
    operands: tuple[Operand, ...]  # the last has the result
    order: Order
    shape: Shape = ()  # of a reduction, as its name's Layout has it
    facts: str = ""  # of a move: lines of "key=value" that ranks compare


# Takes the order, or None for the array's own. If it raises, it fails the peers' call too.
Prepare = Callable[[Order | None], Call]


def result(out: Any, source: Any, shape: Shape, order: Order) -> Operand:
    """For a result of the type of `source`: a new array, or `out` if that has the right size."""
    if out is None:
        made = empty(source, shape, order)
        return Operand(made, made, "the result", order, writes=True)
    values = plain(out, "out", writes=True, dtypes=(type_name(source.dtype),))
    if (size := math.prod(values.shape)) != math.prod(shape):
        raise ValueError(f"out has {size} values, but the result has {math.prod(shape)}")
    return Operand(out, values, "out", order, writes=True, shape=shape)


def run(engine: Engine, function: Callable[..., int], call: Call, *more: object) -> None:
    follow_stream(call.operands[0].data.gpu)
    engine._call(function, *call.arguments, *more, holds=call.operands)
    call.operands[-1].deliver()


def _in_one_order(call: Call, prepare: Prepare, attempt: Callable[[Call, str], None]) -> Call:
    try:
        attempt(call, f"{_ORDER}={call.order}\n")
        return call
    except MismatchError as error:
        if f"ranks disagree on {_ORDER}" not in str(error):
            raise
    call = prepare(())
    attempt(call, "")
    return call


def move(engine: Engine, prepare: Prepare) -> Any:
    """Makes a broadcast or a gather, whose arguments are those of gw_py_move() up to the facts."""

    def attempt(call: Call, order: str) -> None:
        run(engine, lib.gw_py_move, call, (call.facts + order).encode())

    with engine._lock:
        return _in_one_order(prepare(None), prepare, attempt).operands[-1].array


def agree_on_reduction(
    engine: Engine, name: str, prepare: Prepare, describe: Callable[[Call], tuple[Any, ...]]
) -> Call:
    """The call to make under `name`. Ranks compare layouts only when the name's shape is new.

    `describe` gives the arguments of gw_py_compare_reduction() up to the facts. Hold the engine's
    lock until the call has been made.
    """
    call = prepare(None)
    known = engine._layouts.get(name)
    if known is not None and known.shape == call.shape:
        # The name's residuals lie in the order of its first call.
        return call if call.order == known.order else prepare(known.order)

    shape = spell_shape(call.shape)
    # A peer whose shape has not changed has no such line.
    fact = f"a change of shape={spell_shape(known.shape)} to {shape}" if known else f"shape={shape}"

    def attempt(call: Call, order: str) -> None:
        follow_stream(call.operands[0].data.gpu)
        engine._call(lib.gw_py_compare_reduction, *describe(call), f"{fact}\n{order}".encode())

    call = _in_one_order(call, prepare, attempt)
    engine._layouts[name] = Layout(call.shape, call.order)
    return call
