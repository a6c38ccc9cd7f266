"""A table's optimizer in Python.

It takes the GIL on whichever thread runs the kernel. That cannot deadlock with the package: each
call into the library releases the GIL, and tables are closed before the interpreter ends.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._engine import in_kernel
from ._errors import Error
from ._native import ffi


@dataclass(eq=False, kw_only=True, slots=True)
class Update:
    """Copies for some distinct keys of one push. An optimizer changes `rows` and `state`."""

    keys: NDArray[np.uint64]
    grads: NDArray[np.float32]
    """A row for each key, summed over all ranks."""
    rows: NDArray[np.float32]
    state: NDArray[np.float32]
    """`state_dim` values for each key; zeros for a new row."""
    step: int
    """How many pushes have taken effect before this one."""
    lr: float


def _view(pointer: Any, dtype: type[np.generic], count: int, width: int) -> NDArray[Any]:
    memory = ffi.buffer(pointer, count * width * np.dtype(dtype).itemsize)
    return np.frombuffer(memory, dtype).reshape(count, width)


class Optimizer:
    def __init__(self, function: Callable[[Update], None]) -> None:
        if not callable(function):
            raise TypeError(f"the optimizer is a {type(function).__name__}, not a function")
        self._function = function
        self._raised: dict[int, BaseException] = {}  # by the number of the push
        self.context = ffi.new_handle(self)

    def apply(self, given: Any) -> None:
        # The function gets copies: it, or a traceback, may keep them after the memory is freed.
        update = Update(
            keys=_view(given.keys, np.uint64, given.count, 1).flatten(),
            grads=_view(given.grads, np.float32, given.count, given.dim).copy(),
            rows=_view(given.rows, np.float32, given.count, given.dim).copy(),
            state=_view(given.state, np.float32, given.count, given.state_dim).copy(),
            step=given.step,
            lr=given.lr,
        )
        with in_kernel():
            if self._function(update) is not None:
                raise TypeError("an optimizer changes update.rows, and returns None")
        for name, width in ("rows", given.dim), ("state", given.state_dim):
            target = _view(getattr(given, name), np.float32, given.count, width)
            values = getattr(update, name)
            if np.shape(values) != target.shape:
                raise ValueError(f"update.{name} has shape {np.shape(values)}, not {target.shape}")
            target[...] = values

    def explain(self, push: int, error: Error) -> None:
        """Chains to the error of a push what the function raised in it, if anything."""
        cause = self._raised.pop(push, None)
        if isinstance(cause, Exception):
            error.__cause__ = cause
        elif cause is not None:
            raise cause


def _optimize(update: Any, context: Any) -> int:
    ffi.from_handle(context).apply(update)
    return 0


def _on_error(_: object, exception: BaseException, traceback: Any) -> None:
    """Unlike a `try`, this also gets the Ctrl-C that is raised as _optimize() begins."""
    arguments = traceback.tb_frame.f_locals
    optimizer = ffi.from_handle(arguments["context"])
    optimizer._raised[arguments["update"].push] = exception.with_traceback(traceback)


ffi.def_extern("gw_py_optimize", error=1, onerror=_on_error)(_optimize)
