"""Rows of floats under 64-bit keys, sharded over the ranks."""

import contextlib
import functools
import itertools
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._arguments import Array, ArrayT, FilePath, number, option, plain, text, type_name
from ._collectives import Request
from ._engine import Engine, Member, world
from ._errors import Error
from ._layout import Operand
from ._native import ffi, lib
from ._optimizer import Optimizer, Update

_INTEGERS = tuple(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64))


def _on_host(array: Array, what: str, dtypes: tuple[str, ...] | None, writes: bool = False) -> Any:
    values = plain(array, what, writes=writes, dtypes=dtypes)
    if getattr(values, "is_cuda", False):
        raise ValueError(f"{what} is on a GPU, but a table takes host memory")
    return values


def _keys(keys: Array) -> Operand:
    values = _on_host(keys, "keys", None)
    if (dtype := type_name(values.dtype)) not in _INTEGERS:
        raise TypeError(f"keys has type {dtype}; it must be an integer type")
    if not dtype.endswith("64"):
        keys = values = values.astype(np.int64) if isinstance(values, np.ndarray) else values.long()
    return Operand(keys, values, "keys", writes=False).copy_in()


class Table(Member):
    """An embedding table whose rows have `dim` floats. Every key is valid.

    Keys are integers of any shape, read as int64. Rows are float32 of shape (*keys.shape, dim) or
    (keys.size, dim). Both are in host memory. Unless a method says otherwise it is collective, and
    each rank brings a batch of its own, which may be empty.
    """

    _kind = "table"
    dim: int

    def __init__(
        self, name: str, dim: int, options: str = "", *, engine: Engine | None = None
    ) -> None:
        engine = engine or world()
        with engine._checking():
            if dim < 1:
                raise ValueError(f"dim is {dim}, but a row has at least one value")
            self.dim = number("size_t", dim)
            arguments = text(name), self.dim, text(options)
        super().__init__(engine, *arguments)
        self._optimizer: Optimizer | None = None
        self._on_gpu = option(options, "device") == "cuda"
        self._pushes = itertools.count()

    def _batch(
        self, blocking: Callable[..., int], keys: Any, rows: Any
    ) -> tuple[tuple[Any, ...], tuple[Operand, Operand], Any]:
        """Checks the arrays of a call. A pull without rows gets new ones of its keys' kind."""
        pulls = blocking is lib.gw_table_pull
        with self._refusing(blocking, ffi.NULL, 1, ffi.NULL):
            found = _keys(keys)
            if pulls and rows is None:
                rows = np.empty((*keys.shape, self.dim), np.float32)
                if not isinstance(keys, np.ndarray):
                    rows = sys.modules["torch"].from_numpy(rows)
            values = _on_host(rows, "the array of rows", ("float32",), writes=pulls)
            count = found.size
            if tuple(rows.shape) not in ((*keys.shape, self.dim), (count, self.dim)):
                raise ValueError(
                    f"{count} keys need {count} rows of {self.dim} values, "
                    f"not an array of shape {tuple(rows.shape)}"
                )
            operand = Operand(rows, values, "the array of rows", writes=pulls)
            if not pulls:
                operand.copy_in()
        return (found.pointer, count, operand.pointer), (found, operand), rows

    def _finish_callbacks(self) -> None:
        for request in list(self._arrays) if self._optimizer is not None else ():
            if isinstance(request, Request):
                with contextlib.suppress(Error):
                    request.wait()

    def _explainer(self) -> Callable[[Error], None]:
        """For the error of the next push, which this counts. Hold the lock until it starts."""
        push = next(self._pushes)
        if self._optimizer is None:
            return lambda _: None
        return functools.partial(self._optimizer.explain, push)

    def pull(self, keys: ArrayT, *, out: ArrayT | None = None) -> ArrayT:
        """The rows of `keys`, in `out` or in a new array. Allocates no row in the table."""
        arguments, operands, rows = self._batch(lib.gw_table_pull, keys, out)
        self._call(lib.gw_table_pull, *arguments, holds=operands)
        operands[1].deliver()
        result: ArrayT = rows
        return result

    def push(self, keys: Array, grads: Array) -> None:
        """Sums or averages each key's gradients over the ranks, and updates its row."""
        with self._lock:
            explain = self._explainer()
            arguments, operands, _ = self._batch(lib.gw_table_push, keys, grads)
            try:
                self._call(lib.gw_table_push, *arguments, holds=operands)
            except Error as error:
                explain(error)
                raise

    def ipull(self, keys: ArrayT, *, out: ArrayT | None = None) -> Request[ArrayT]:
        """Starts a pull(), which may overtake the last `staleness` pushes."""
        arguments, operands, rows = self._batch(lib.gw_table_pull, keys, out)
        return Request(self, lib.gw_table_ipull, *arguments, holds=operands, result=rows)

    def ipush(self, keys: Array, grads: Array) -> Request[None]:
        """Starts a push(). Pushes take effect in the order in which they were started."""
        with self._lock:
            explain = self._explainer()
            arguments, operands, _ = self._batch(lib.gw_table_push, keys, grads)
            return Request(
                self, lib.gw_table_ipush, *arguments, holds=operands, result=None, explain=explain
            )

    def insert(self, keys: Array, rows: Array) -> None:
        """Stores `rows` under `keys`, with fresh optimizer state."""
        arguments, operands, _ = self._batch(lib.gw_table_insert, keys, rows)
        self._call(lib.gw_table_insert, *arguments, holds=operands)

    def erase(self, keys: Array) -> None:
        """Forgets `keys`. One that has no row is not an error."""
        with self._refusing(lib.gw_table_erase, ffi.NULL, 1):
            found = _keys(keys)
        self._call(lib.gw_table_erase, found.pointer, found.size, holds=found)

    def set_learning_rate(self, lr: float) -> None:
        """Sets the rate of the pushes to come. Local, but the ranks must agree."""
        self._call(lib.gw_table_set_learning_rate, lr)

    def set_optimizer(self, function: Callable[[Update], None], state_dim: int = 0) -> None:
        """Replaces the optimizer, while the table is empty. A row gets `state_dim` more floats.

        `function` runs on any thread, a few rows at a time, and must not wait for anything. If it
        raises, the push fails on all ranks, and on this one has the exception as its cause. It
        needs the GIL and a shard on the host, cannot call this package, and is slower than those
        built in.
        """
        with self._lock:
            with self._refusing(lib.gw_table_set_optimizer, 0, ffi.NULL, ffi.NULL):
                if self._on_gpu:
                    raise ValueError("an optimizer in Python needs device=host")
                optimizer = Optimizer(function)
                state_dim = number("size_t", state_dim)
            self._arrays[optimizer] = optimizer  # now, as Ctrl-C may end a call that succeeds
            self._call(lib.gw_table_set_optimizer, state_dim, lib.gw_py_optimize, optimizer.context)
            self._optimizer = optimizer

    def size(self) -> int:
        """The number of rows over all ranks."""
        rows = ffi.new("uint64_t *")
        self._call(lib.gw_table_size, rows)
        return int(rows[0])

    def export(self) -> tuple[NDArray[np.uint64], NDArray[np.float32]]:
        """A copy of the keys and rows of this rank's shard. Local."""
        copied = ffi.new("size_t *")
        with self._lock:
            # An empty export waits for the requests in flight, which may add rows.
            self._call(lib.gw_table_export, 0, 0, ffi.NULL, ffi.NULL, copied)
            keys = np.empty(self.counters()["rows"], np.uint64)
            rows = np.empty((keys.size, self.dim), np.float32)
            pointers = ffi.from_buffer("uint64_t[]", keys), ffi.from_buffer("float[]", rows)
            self._call(lib.gw_table_export, 0, keys.size, *pointers, copied)
        return keys, rows

    def counters(self) -> dict[str, int]:
        """The counters of this rank's shard, such as "rows" and "bytes". Local."""
        return self._counters(lib.gw_table_counter, "gw_table_stat", "GW_TABLE_")

    def save(self, path: FilePath) -> None:
        """Writes the rows and their optimizer state. Only rank 0 touches the file."""
        self._call_on_file(lib.gw_table_save, path)

    def load(self, path: FilePath) -> None:
        """Replaces the contents with those of a checkpoint. A failure changes nothing.

        The file's seed and init apply too, unless the table's options give them.
        """
        self._call_on_file(lib.gw_table_load, path)

    def export_state(self) -> NDArray[np.uint8]:
        """This rank's part of a checkpoint, for one of the program's own. Local."""
        size = ffi.new("size_t *")
        with self._lock:
            self._call(lib.gw_table_export_state, ffi.NULL, 0, size)
            state = np.empty(size[0], np.uint8)
            self._call(lib.gw_table_export_state, ffi.from_buffer(state), state.size, size)
        return state

    def import_state(self, states: Sequence[NDArray[np.uint8]]) -> None:
        """As load(), from export_state(). Each rank brings one or more, and together all."""
        with self._engine._lock:
            with self._refusing(lib.gw_table_import_state, ffi.NULL, ffi.NULL, 0):
                buffers = [ffi.from_buffer(state) for state in states]
            sizes = [len(buffer) for buffer in buffers]
            self._call(lib.gw_table_import_state, buffers, sizes, len(buffers))
