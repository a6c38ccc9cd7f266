"""The collectives in which each rank has a part of an array: a stretch of its first axis."""

import functools
import math
from collections.abc import Sequence
from typing import Any, overload

import numpy as np

from ._arguments import ArrayT, number, plain, pointer, text
from ._calls import Call, move, reduction, result, run, type_and_options
from ._engine import Engine, world
from ._layout import Operand, Order, Shape, order_of, spell_shape, squeezed
from ._native import ffi, lib


def _lengths(counts: Sequence[int] | None, each: int, ranks: int) -> list[int]:
    if counts is None:
        return [each] * ranks
    if len(counts) != ranks or min(counts) < 0:
        raise ValueError(f"counts must have a length of 0 or more for each of the {ranks} ranks")
    return [number("size_t", count) for count in counts]


def _rows(values: Any) -> tuple[int, Shape]:
    """Their number and shape. A scalar is one row."""
    return (*values.shape, 1)[0], tuple(values.shape[1:])


def _cut(length: int, counts: Sequence[int] | None, ranks: int) -> list[int]:
    lengths = _lengths(counts, length // ranks, ranks)
    if sum(lengths) != length:
        raise ValueError(f"the array's length, {length}, is not the sum of the parts {lengths}")
    return lengths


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
    length, row = _rows(values)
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


def scatter(
    array: ArrayT | None,
    root: int = 0,
    options: str = "",
    *,
    counts: Sequence[int] | None = None,
    out: ArrayT | None = None,
    engine: Engine | None = None,
) -> ArrayT:
    """This rank's part of the root's `array`, in `out` or in a new array. Collective.

    The first axis is cut into equal parts, or into those whose lengths `counts` lists. On other
    ranks `array` only shows the type and the shape; it may be None there, if `out` shows them.
    """
    engine = engine or world()

    def prepare(order: Order | None) -> Call:
        sends = number("int", root) == engine.rank
        if not sends and array is None and out is None:
            raise TypeError("scatter needs `out` or an array on every rank, for the type and shape")
        shows_whole = sends or array is not None
        model: Any = array if shows_whole else out
        values = plain(model, "the array" if shows_whole else "out", writes=False, dtypes=None)
        length, row = _rows(values)
        lengths = (
            _cut(length, counts, engine.size)
            if shows_whole
            else _lengths(counts, length, engine.size)
        )
        order = order_of(values, in_rows=True) if order is None else order
        whole = (
            [Operand(array, values, "the array", order, writes=False).copy_in()] if sends else []
        )
        part = result(out, values, (lengths[engine.rank], *row), order)
        sizes = _sizes(lengths, math.prod(row) * part.itemsize)
        where = whole[0].pointer if sends else ffi.NULL, part.pointer, sizes[engine.rank], sizes
        shape = spell_shape((lengths[0], *row))
        if len(set(lengths)) > 1:
            shape = f"{lengths} rows of {spell_shape(row)}"
        expected = {"type": part.dtype, "the parts' shape": shape}
        arguments = *where, lib.GW_BYTE, root, text(options)
        return Call(arguments, (*whole, part), order, expected=expected)

    own: ArrayT = move(engine, lib.gw_scatter, prepare)
    return own


def _exchange_counts(engine: Engine, counts: Sequence[int], options: str) -> list[int]:
    with engine._checking():
        sent, encoded = _sizes(_lengths(counts, 0, engine.size), 1), text(options)
    received = ffi.new("size_t[]", engine.size)
    arguments = sent, received, ffi.sizeof("size_t"), ffi.NULL, ffi.NULL, lib.GW_BYTE, encoded
    engine._expect_same({"counts": "a list, and no receive_counts"})
    engine._call(lib.gw_alltoall, *arguments, holds=arguments)
    return list(received)


@overload
def alltoall(
    array: ArrayT,
    options: str = "",
    *,
    counts: None = None,
    out: ArrayT | None = None,
    engine: Engine | None = None,
) -> ArrayT: ...
@overload
def alltoall(
    array: ArrayT,
    options: str = "",
    *,
    counts: Sequence[int],
    receive_counts: Sequence[int] | None = None,
    out: ArrayT | None = None,
    engine: Engine | None = None,
) -> tuple[ArrayT, list[int]]: ...
def alltoall(
    array: ArrayT,
    options: str = "",
    *,
    counts: Sequence[int] | None = None,
    receive_counts: Sequence[int] | None = None,
    out: ArrayT | None = None,
    engine: Engine | None = None,
) -> ArrayT | tuple[ArrayT, list[int]]:
    """Sends each rank a part of `array`, and joins what they send, in rank order. Collective.

    The first axis is cut into equal parts, and the result is `out` or a new array. `out` may be
    `array`. With `counts`, this rank's own list of lengths, the result comes in a pair with the
    lengths that have arrived. If all ranks know those, `receive_counts` saves asking for them.
    """
    engine = engine or world()

    def prepare(order: Order | None) -> Call:
        values = plain(array, "the array", writes=False, dtypes=None)
        length, row = _rows(values)
        lengths = _cut(length, counts, engine.size)
        if counts is None and receive_counts is not None:
            raise ValueError("receive_counts needs counts too")
        arriving = _lengths(receive_counts, lengths[0], engine.size)
        order = order_of(values, in_rows=True) if order is None else order
        joined = result(out, values, (sum(arriving), *row), order)
        # The library works in place only if all ranks do, and no part changes its size.
        if pointer(values) == joined.pointer:
            values = values.copy("K") if isinstance(values, np.ndarray) else values.clone()
        sent = Operand(array, values, "the array", order, writes=False).copy_in()

        unit = math.prod(row) * sent.itemsize
        expected = {"type": sent.dtype, "the shape after the first axis": spell_shape(row)}
        if counts is None:
            sizes = lengths[0] * unit, ffi.NULL, ffi.NULL
            expected["the parts' length"] = str(lengths[0])
        else:
            sizes = 0, _sizes(lengths, unit), _sizes(arriving, unit)
        arguments = sent.pointer, joined.pointer, *sizes, lib.GW_BYTE, text(options)
        return Call(arguments, (sent, joined), order, expected=expected)

    with engine._lock:
        if counts is not None and receive_counts is None:
            receive_counts = _exchange_counts(engine, counts, options)
        whole: ArrayT = move(engine, lib.gw_alltoall, prepare)
    return whole if receive_counts is None else (whole, [int(each) for each in receive_counts])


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
        length, row = _rows(values)
        lengths = _cut(length, counts, engine.size)
        order = order_of(values, in_rows=True) if order is None else order
        whole = Operand(array, values, "the array", order, writes=False).copy_in()
        part = result(out, values, (lengths[engine.rank], *row), order)
        sizes = _sizes(lengths, math.prod(row))
        where = whole.pointer, part.pointer, part.size, sizes
        shape = length, *squeezed(row)
        rest = type_and_options(engine, name, whole.dtype, options, shape, order)
        return Call((text(name), *where, *rest), (whole, part), order, shape)

    make = functools.partial(run, engine, lib.gw_reduce_scatter)
    own: ArrayT = reduction(engine, name, prepare, make)[1]
    return own
