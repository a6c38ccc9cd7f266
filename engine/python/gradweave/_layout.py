"""Arrays of any strides as the dense memory that the library takes."""

import math
import sys
from dataclasses import dataclass
from typing import Any

import numpy as np

from ._arguments import address, note_write, type_name
from ._errors import StateError
from ._native import ffi

Shape = tuple[int, ...]
# An array's last axes, from the slowest in memory to the fastest. Axes of length 1 do not count,
# and C's order is always ().
Order = tuple[int, ...]


@dataclass(slots=True)
class Layout:
    shape: Shape  # without axes of length 1, unless it is the one that is cut into parts
    order: Order
    option: str  # the shape_option() of the name's first call, which its plan has
    checked: Any = None  # see _repeats.py


def squeezed(shape: Shape) -> Shape:
    return tuple(length for length in shape if length != 1)


def spell_shape(shape: Shape) -> str:
    return "x".join(map(str, squeezed(shape))) or "1"


def spell_order(order: Order) -> str:
    return f"the order {order}" if order else "C's order"


def _slowest_first(shape: Shape, order: Order) -> list[int]:
    """The axes that count."""
    axes = [axis for axis, length in enumerate(shape) if length != 1]
    first = len(axes) - len(order)
    return axes[:first] + [axes[first + place] for place in order]


def shape_option(shape: Shape, order: Order, parts: int = 1) -> str:
    """To stand before the caller's options, which so may override it. A value has `parts` reals."""
    lengths = [shape[axis] for axis in _slowest_first(shape, order)]
    if len(lengths) < 2 or 0 in lengths:
        return ""
    return f"shape={spell_shape((*lengths, parts))}; "


def _steps(values: Any) -> list[int]:
    """The strides of the axes that count: in bytes for NumPy, and in values for PyTorch."""
    strides = values.strides if isinstance(values, np.ndarray) else values.stride()
    return [stride for stride, length in zip(strides, values.shape, strict=True) if length != 1]


def _unit(values: Any) -> int:
    return values.itemsize if isinstance(values, np.ndarray) else 1


def _itemsize(values: Any) -> int:
    return values.itemsize if isinstance(values, np.ndarray) else int(values.element_size())


def _dense_strides(shape: Shape, order: Order, unit: int) -> list[int]:
    strides = [unit] * len(shape)
    for axis in reversed(_slowest_first(shape, order)):
        strides[axis] = unit
        unit *= shape[axis]
    return strides


def _is_dense(values: Any, order: Order) -> bool:
    if isinstance(values, np.ndarray):
        usable, in_c_order = values.flags.aligned, values.flags.c_contiguous
    else:
        usable, in_c_order = not (values.is_neg() or values.is_conj()), values.is_contiguous()
    if not (usable and order):
        return usable and in_c_order
    return _steps(values) == _dense_strides(squeezed(values.shape), order, _unit(values))


def order_of(values: Any, *, in_rows: bool = False) -> Order:
    """The order in which `values` need no copy, or else C's. `in_rows` keeps axis 0 the slowest."""
    if _is_dense(values, ()):
        return ()
    steps = _steps(values)[in_rows and values.shape[:1] != (1,) :]
    order = tuple(sorted(range(len(steps)), key=lambda axis: -steps[axis]))
    return order if order != tuple(sorted(order)) and _is_dense(values, order) else ()


def empty(model: Any, shape: Shape, order: Order = (), dtype: Any = None) -> Any:
    """A dense array of the kind of `model`, and by default of its type."""
    dtype = model.dtype if dtype is None else dtype
    if not isinstance(model, np.ndarray):
        return model.new_empty_strided(shape, _dense_strides(shape, order, 1), dtype=dtype)
    if not order:
        return np.empty(shape, dtype)
    return np.ndarray(shape, dtype, strides=_dense_strides(shape, order, np.dtype(dtype).itemsize))


def span(values: Any) -> tuple[int, int]:
    """The addresses between which the values lie."""
    start = end = address(values)
    if 0 in values.shape:
        return 0, 0
    size = _itemsize(values)
    for step, length in zip(_steps(values), squeezed(values.shape), strict=True):
        reach = step * (length - 1) * size // _unit(values)
        start, end = start + min(reach, 0), end + max(reach, 0)
    return start, end + size


def _overlaps_itself(values: Any) -> bool:
    reach = _unit(values)
    for step, length in sorted(zip(map(abs, _steps(values)), squeezed(values.shape), strict=True)):
        if step < reach:
            return 0 not in values.shape
        reach += step * (length - 1)
    return False


def _assign(target: Any, source: Any) -> None:
    if isinstance(target, np.ndarray):
        target[...] = source
    else:
        with sys.modules["torch"].inference_mode(target.is_inference()):
            target.copy_(source)


class Operand:
    """The values of an array, dense and in a given order: its own memory, or else a stage.

    `values` is what plain() gave for `array`. With `shape`, they are taken as if reshaped to it.
    """

    def __init__(
        self,
        array: Any,
        values: Any,
        what: str,
        order: Order = (),
        *,
        writes: bool,
        shape: Shape | None = None,
    ) -> None:
        self.array, self.what, self.writes = array, what, writes
        self._values, self._address = values, address(values)
        shape = values.shape if shape is None else shape
        fits = not order or squeezed(shape) == squeezed(values.shape)
        self.staged = not (fits and _is_dense(values, order))
        if self.staged and writes and _overlaps_itself(values):
            raise ValueError(f"{what} has values that share memory, so it cannot take a result")
        self.dense = dense = empty(values, shape, order) if self.staged else values
        self.pointer = ffi.cast("void *", address(dense) if self.staged else self._address)
        self.size, self.itemsize = math.prod(dense.shape), _itemsize(dense)
        self.dtype = type_name(dense.dtype)
        self.gpu = dense.device if getattr(dense, "is_cuda", False) else None

    def references(self) -> int:
        """How many this holds to the caller's array."""
        return sum(held is self.array for held in (self.array, self._values, self.dense))

    def copy_in(self) -> "Operand":
        if self.staged:
            _assign(self.dense, self._values)
        return self

    def note_write(self) -> None:
        if self.writes:
            note_write(self._values)

    def deliver(self) -> None:
        """Makes what the library has written the array's values."""
        if self.staged and self.writes:
            _assign(self._values, self.dense.reshape(self._values.shape))
            if self.gpu:
                # Once it is freed, the stream that made the stage could reuse it under this copy.
                self.dense.record_stream(sys.modules["torch"].cuda.current_stream(self.gpu))
        else:
            self.note_write()

    def lend(self) -> None:
        """For an array that the library holds between calls: resize_() must not free its memory."""
        # A tensor that NumPy has seen refuses to, as NumPy's own arrays do.
        if not (self.staged or isinstance(self.dense, np.ndarray) or self.gpu) and self.size > 0:
            self.dense.as_strided((1,), (1,)).view(sys.modules["torch"].uint8).numpy()

    def check_memory(self) -> None:
        """Nothing can forbid the resizing of a CUDA tensor, which frees its memory."""
        if (self.writes or not self.staged) and address(self._values) != self._address:
            raise StateError(
                f"{self.what} was resized while gradweave held its memory; resize it only after "
                "the request's wait() or the sync's close()"
            )

    def has_moved(self) -> bool:
        """Whether the caller's tensor has been given other memory, as by `tensor.data = ...`."""
        return self.array is not self._values and address(self.array) != self._address

    def check_target(self) -> None:
        """Raises if a result has gone to memory that the caller's array no longer shows."""
        if self.writes and self.has_moved() and math.prod(self.array.shape) > 0:
            raise StateError(
                f"{self.what} was given other memory, so it lacks its result; change it in place, "
                "as with copy_(), and not by assigning to its `data`"
            )
