"""Spares an allreduce the checks that the last one under its name has passed.

They take longer than the exchange of a small array. They depend only on the options and on each
array's form, so a call that has the same ones needs nothing new but its arrays' addresses.
"""

from typing import Any, NamedTuple

import numpy as np

from ._calls import Call
from ._engine import Engine
from ._native import ffi


class _Checked(NamedTuple):
    forms: list[object]
    options: str
    name: bytes
    rest: tuple[Any, ...]  # the call's arguments after its addresses


def _form(array: Any) -> object:
    """For an array that is dense in C's order, equal forms pass the same checks."""
    if isinstance(array, np.ndarray):
        return type(array), array.dtype, array.shape, array.flags.num
    is_plain = array.is_contiguous() and not array.is_neg() and array.data_ptr() != 0
    return type(array), array.dtype, array.shape, array.device, is_plain


def remember(engine: Engine, name: str, options: str, call: Call) -> None:
    """After an allreduce that its peers have accepted."""
    if not call.order and not any(each.staged or each.gpu for each in call.operands):
        forms = [_form(each.array) for each in call.operands]
        encoded, _, _, *rest = call.arguments
        engine._layouts[name].checked = _Checked(forms, options, encoded, tuple(rest))


def repeat(
    engine: Engine, name: str, options: str, arrays: tuple[Any, ...]
) -> tuple[tuple[Any, ...], list[Any]] | None:
    """The library's arguments, and what plain() gives for each array. None for any other call."""
    try:
        forms, last_options, encoded, rest = engine._layouts[name].checked
        if options != last_options or list(map(_form, arrays)) != forms:
            return None
    except Exception:  # the full checks will say what is wrong, and tell the peers
        return None
    views, pointers = [], []
    for array in arrays:
        if isinstance(array, np.ndarray):
            views.append(np.asarray(array))
            pointers.append(ffi.from_buffer(array))
        else:
            views.append(array.detach())
            pointers.append(ffi.cast("void *", array.data_ptr()))
    return (encoded, pointers[0], pointers[-1], *rest), views
