"""The collectives in which each rank has a part of an array: a stretch of its first axis."""

import math
from collections.abc import Sequence
from typing import Any

from ._arguments import (
    FLOATS,
    ArrayT,
    Buffer,
    buffer,
    empty_like,
    follow_stream,
    number,
    out_buffer,
    text,
)
from ._engine import Engine, world
from ._native import ffi, lib

_NO_PARTS = (ffi.NULL, ffi.NULL, 1, ffi.NULL, lib.GW_F32)


def _lengths(counts: Sequence[int] | None, each: int, ranks: int) -> list[int]:
    if counts is None:
        return [each] * ranks
    if len(counts) != ranks or min(counts) < 0:
        raise ValueError(f"counts must have a length of 0 or more for each of the {ranks} ranks")
    return [number("size_t", count) for count in counts]


def _sizes(lengths: list[int], unit: int) -> Any:
    return ffi.new("size_t[]", [length * unit for length in lengths])


def _gathering(
    array: Any, counts: Sequence[int] | None, out: Any, engine: Engine, receives: bool
) -> tuple[tuple[Any, ...], tuple[Buffer, Buffer | None], Any]:
    part = buffer(array, "the array", writes=False, dtypes=None)
    length, *others = array.shape or (1,)
    lengths = _lengths(counts, length, engine.size)
    if lengths[engine.rank] != length:
        raise ValueError(f"the array's length is {length}, but counts has {lengths[engine.rank]}")
    sizes = _sizes(lengths, math.prod(others) * part.itemsize)
    follow_stream(part.gpu)
    if not receives:
        return (part.pointer, ffi.NULL, sizes[engine.rank], sizes, lib.GW_BYTE), (part, None), None

    shape = sum(lengths), *others
    out = empty_like(array, shape) if out is None else out
    whole = out_buffer(out, part, math.prod(shape))
    return (part.pointer, whole.pointer, sizes[engine.rank], sizes, lib.GW_BYTE), (part, whole), out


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
    result: ArrayT
    with engine._refusing(lib.gw_allgather, *_NO_PARTS, ffi.NULL):
        arguments, buffers, result = _gathering(array, counts, out, engine, receives=True)
        arguments += (text(options),)
    engine._call(lib.gw_allgather, *arguments, holds=buffers)
    return result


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
    result: ArrayT
    with engine._refusing(lib.gw_gather, *_NO_PARTS, 0, ffi.NULL):
        arguments, buffers, result = _gathering(array, counts, out, engine, engine.rank == root)
        arguments += number("int", root), text(options)
    engine._call(lib.gw_gather, *arguments, holds=buffers)
    return result if engine.rank == root else None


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
    with engine._refusing(lib.gw_reduce_scatter, b"?", *_NO_PARTS, ffi.NULL):
        whole = buffer(array, "the array", writes=False)
        length, *others = array.shape or (1,)
        lengths = _lengths(counts, length // engine.size, engine.size)
        if sum(lengths) != length:
            raise ValueError(f"the array's length, {length}, is not the sum of the parts {lengths}")
        sizes = _sizes(lengths, math.prod(others))
        result = empty_like(array, (lengths[engine.rank], *others)) if out is None else out
        part = out_buffer(result, whole, sizes[engine.rank])
        follow_stream(whole.gpu)
        where = whole.pointer, part.pointer, part.size, sizes, FLOATS[whole.dtype]
        arguments = text(name), *where, text(options)
    engine._call(lib.gw_reduce_scatter, *arguments, holds=(whole, part))
    return result
