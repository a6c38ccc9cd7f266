"""What the collectives share: their results' arrays, and the ranks' agreement on layouts.

The library adds and moves values by their places in memory, so all ranks must present them in one
order. Each offers the order in which it needs no copy; if the offers differ, all take C's.
"""

import functools
import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeVar

from ._arguments import REDUCIBLE, follow_stream, option, plain, text, type_name
from ._engine import Engine
from ._errors import MismatchError
from ._layout import Layout, Operand, Order, Shape, empty, shape_option, spell_shape

_ResultT = TypeVar("_ResultT")

_ORDER = "the order of the axes in memory"


class Call(NamedTuple):
    """A call whose arguments have been checked, with its arrays in one order."""

    arguments: tuple[Any, ...]
    operands: tuple[Operand, ...]  # the last has the result
    order: Order
    shape: Shape = ()  # of a reduction, as its name's Layout has it
    expected: Mapping[str, object] = {}  # what else the ranks must agree on


# Takes the order, or None for the array's own. If it raises, the peers' call fails too.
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


def run(engine: Engine, function: Callable[..., int], call: Call) -> Any:
    """Makes a blocking call, and returns the array of its result."""
    follow_stream(call.operands[0].gpu)
    engine._call(function, *call.arguments, holds=call.operands)
    call.operands[-1].deliver()
    return call.operands[-1].array


def _prepared(engine: Engine, prepare: Prepare, order: Order | None) -> Call:
    with engine._checking():
        return prepare(order)


def _in_one_order(
    engine: Engine, prepare: Prepare, call: Call, make: Callable[[Call], _ResultT]
) -> _ResultT:
    engine._expect_same({**call.expected, _ORDER: call.order})
    try:
        return make(call)
    except MismatchError as error:
        if f"ranks disagree on {_ORDER}" not in str(error):
            raise
    # The error compares only two ranks, so a third may differ in more than its order.
    call_in_c_order = _prepared(engine, prepare, ())
    engine._expect_same(call.expected)
    return make(call_in_c_order)


def move(engine: Engine, function: Callable[..., int], prepare: Prepare) -> Any:
    """Makes a call that only moves data."""
    with engine._lock:
        call = _prepared(engine, prepare, None)
        return _in_one_order(engine, prepare, call, functools.partial(run, engine, function))


def _shape_option(known: Layout | None, shape: Shape, order: Order) -> str:
    """A name may go on to other shapes of its size, but its plan keeps the first."""
    if known is not None and (known.shape == shape or math.prod(known.shape) == math.prod(shape)):
        return known.option
    return shape_option(shape, order)


def type_and_options(
    engine: Engine, name: str, dtype: str, options: str, shape: Shape, order: Order
) -> tuple[int, bytes]:
    """The last arguments of a reduction, as the library takes them."""
    if dtype == "bool" and option(options, "op") in ("", "sum"):
        options += "; op=max"  # True + True is True, in NumPy as in PyTorch
    shaped = _shape_option(engine._layouts.get(name), shape, order).encode() + text(options)
    return REDUCIBLE[dtype], shaped


def reduction(
    engine: Engine, name: str, prepare: Prepare, make: Callable[[Call], _ResultT]
) -> tuple[Call, _ResultT]:
    """Makes a reduction under `name`. Ranks compare layouts only when the name's shape is new."""
    with engine._lock:
        call = _prepared(engine, prepare, None)
        known = engine._layouts.get(name)
        if known is not None and known.shape == call.shape:
            # The name's residuals lie in the order of its first call.
            call = call if call.order == known.order else _prepared(engine, prepare, known.order)
            return call, make(call)

        def make_first(call: Call) -> tuple[Call, _ResultT]:
            made = make(call)
            first = _shape_option(known, call.shape, call.order)
            engine._layouts[name] = Layout(call.shape, call.order, first)
            return call, made

        shape = f"{spell_shape(known.shape)} to " if known else ""
        expected = {
            "a change of shape" if known else "shape": shape + spell_shape(call.shape),
            "type": call.operands[0].dtype,  # to the library, bools are uint8
        }
        return _in_one_order(engine, prepare, call._replace(expected=expected), make_first)
