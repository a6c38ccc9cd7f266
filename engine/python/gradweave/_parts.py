"""The collectives in which each rank has a part of an array: a stretch of its first axis."""

import functools
import math
from collections.abc import Sequence
from typing import Any

from ._arguments import ArrayT, number, plain, text
from ._calls import Call, move, reduce, result, run, type_and_options
from ._engine import Engine, world
from ._layout import Operand, Order, order_of, spell_shape, squeezed
from ._native import ffi, lib


def _lengths(counts: Sequence[int] | None, each: int, ranks: int) -> list[int]:
    if counts is None:
        return [each] * ranks
    if len(counts) != ranks or min(counts) < 0:
        raise ValueError(f"counts must have a length of 0 or more for each of the {ranks} ranks")
    return [number("size_t", count) for count in counts]


def _sizes(lengths: list[int], unit: int) -> Any:
    return ffi.new("size_t[]", [length * unit for length in lengths])


def _gathering(
    array: Any,
    counts: Sequence[int] | None,
    out: Any,
    roots: list[int],
    options: str,
    engine: Engine,
    order: Order | None,
) -> Call:
    """Of a gather to the rank in `roots`, or of an allgather if that is empty."""
    roots = [number("int", root) for root in roots]
    values = plain(array, "the array", writes=False, dtypes=None)
    length, row = (*values.shape, 1)[0], tuple(values.shape[1:])
    lengths = _lengths(counts, length, engine.size)
    if lengths[engine.rank] != length:
        raise ValueError(f"the array's length is {length}, but counts has {lengths[engine.rank]}")

    order = order_of(values, in_rows=True) if order is None else order
    operands = [Operand(array, values, "the array", order, writes=False).copy_in()]
    part, whole = operands[0], ffi.NULL
    if roots in ([], [engine.rank]):
        operands.append(result(out, values, (sum(lengths), *row), order))
        whole = operands[1].pointer
    sizes = _sizes(lengths, math.prod(row) * part.itemsize)
    arguments = part.pointer, whole, sizes[engine.rank], sizes, lib.GW_BYTE, *roots, text(options)
    expected = {
        "type": part.dtype,
        "the shape after the first axis": spell_shape(row),
        "the parts' lengths": lengths,
    }
    return Call(arguments, tuple(operands), order, expected=expected)


def allgather(
    array: ArrayT,
    options: str = "",
    *,
    counts: Sequence[int] | None = None,
    out: ArrayT | None = None,
    engine: Engine | None = None,
) -> ArrayT:
    """Joins all ranks' arrays, of any plain type, along the first axis. Collective.

    If their lengths differ, `counts` lists them all. The result is `out`, or a new array.
    """
    engine = engine or world()
    prepare = functools.partial(_gathering, array, counts, out, [], options, engine)
    whole: ArrayT = move(engine, lib.gw_allgather, prepare)
    return whole


def gather(
    array: ArrayT,
    root: int = 0,
    options: str = "",
    *,
    counts: Sequence[int] | None = None,
    out: ArrayT | None = None,
    engine: Engine | None = None,
) -> ArrayT | None:
    """An allgather() for the root alone. The other ranks get None, and their `out` is ignored."""
    engine = engine or world()
    prepare = functools.partial(_gathering, array, counts, out, [root], options, engine)
    whole: ArrayT = move(engine, lib.gw_gather, prepare)
    return whole if engine.rank == root else None


def reduce_scatter(
    name: str,
    array: ArrayT,
    options: str = "",
    *,
    counts: Sequence[int] | None = None,
    out: ArrayT | None = None,
    engine: Engine | None = None,
) -> ArrayT:
    """This rank's part of what allreduce() would give, in `out` or in a new array. Collective.

    The first axis is cut into equal parts, or into those whose lengths `counts` lists.
    """
    engine = engine or world()

    def prepare(order: Order | None) -> Call:
        values = plain(array, "the array", writes=False)
        length, row = (*values.shape, 1)[0], tuple(values.shape[1:])
        lengths = _lengths(counts, length // engine.size, engine.size)
        if sum(lengths) != length:
            raise ValueError(f"the array's length, {length}, is not the sum of the parts {lengths}")
        order = order_of(values, in_rows=True) if order is None else order
        whole = Operand(array, values, "the array", order, writes=False).copy_in()
        part = result(out, values, (lengths[engine.rank], *row), order)
        sizes = _sizes(lengths, math.prod(row))
        where = whole.pointer, part.pointer, part.size, sizes
        shape = length, *squeezed(row)
        rest = type_and_options(engine, name, whole.dtype, options, shape, order)
        return Call((text(name), *where, *rest), (whole, part), order, shape)

    make = functools.partial(run, engine, lib.gw_reduce_scatter)
    own: ArrayT = reduce(engine, name, prepare, make)[1]
    return own
