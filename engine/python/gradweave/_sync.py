"""A model's gradients, exchanged in place while the backward pass goes on."""

import contextlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ._arguments import FLOATS, Array, FilePath, follow_stream, number, option, plain, pointer, text
from ._collectives import Audit, read_audit
from ._engine import Engine, Member, world
from ._errors import Error, MismatchError, check
from ._layout import (
    Operand,
    Order,
    Shape,
    empty,
    order_of,
    shape_option,
    spell_order,
    spell_shape,
    squeezed,
)
from ._native import ffi, lib
from ._watch import Watch, find_parameters

_REFUSED_TENSOR = (b"(refused)", ffi.NULL, 0, lib.GW_F32, ffi.NULL, ffi.NULL)


@dataclass(frozen=True)
class Step:
    """A delivered step, which is the same on all ranks."""

    number: int
    weight: float
    """The total over the ranks."""
    nonfinite: bool
    """Its result had a NaN or an infinity; with "nonfinite=skip" it was undone."""


class _Tensor(NamedTuple):
    shape: Shape
    order: Order
    dtype: str


class Sync(Member):
    """Exchanges `tensors` in place: in each step, mark each one ready() and then wait().

    Making one is collective, with the same names in the same order on all ranks. `overrides`
    gives some tensors options of their own. With "exchange=weights" the tensors are weights: mark
    them and wait after each step of the optimizer.
    """

    _kind = "sync"

    def __init__(
        self,
        tensors: Mapping[str, Array],
        options: str = "",
        *,
        overrides: Mapping[str, str] | None = None,
        engine: Engine | None = None,
    ) -> None:
        engine = engine or world()
        with engine._checking():
            encoded = text(options)
        super().__init__(engine, encoded)
        self._indices: dict[str, int] = {}
        self._tensors: dict[str, _Tensor] = {}
        self._watches: list[Watch] = []  # by index
        self._arrays["tensors"] = self._watches
        self._is_first_mark = True
        self._has_weights = option(options, "exchange") == "weights"
        self._gpu: Any = None
        try:
            try:
                self._add_all(tensors, overrides or {})
                for watch in self._watches:
                    watch.start()
                find_parameters(self._watches)
            except Exception:
                # Peers whose tensors were fine learn here which one this rank lacks, or has too.
                with contextlib.suppress(Error):
                    self._call(lib.gw_sync_add, *_REFUSED_TENSOR)
                    self._call_in_turn(lib.gw_sync_commit)
                raise
            with engine._lock:
                self._commit()
        except Exception:
            self.close()
            raise

    def _add_all(self, tensors: Mapping[str, Array], overrides: Mapping[str, str]) -> None:
        if unknown := overrides.keys() - tensors.keys():
            raise ValueError(f"overrides names no tensor of the sync: {sorted(unknown)}")
        given = [tensors]
        for index, (name, array) in enumerate(tensors.items()):
            what = f"tensor {name!r}"
            values = plain(array, what, writes=True, dtypes=tuple(FLOATS))
            order = order_of(values)
            operand = Operand(array, values, what, order, writes=True)
            operand.lend()
            where = operand.pointer, operand.size, FLOATS[operand.dtype]
            own = shape_option(values.shape, order).encode() + text(overrides.get(name, ""))
            self._call(lib.gw_sync_add, text(name), *where, own, ffi.NULL)
            self._set_order(index, order)
            self._watches.append(Watch(operand, name, given))
            self._gpu = self._gpu or operand.gpu
            self._indices[name] = index
            self._tensors[name] = _Tensor(tuple(values.shape), order, operand.dtype)

    def _commit(self) -> None:
        self._copy_weights_in()
        try:
            self._call_in_turn(lib.gw_sync_commit)
        except MismatchError as error:
            if "ranks disagree on shape" in str(error):  # which other layouts also cause
                self._compare_shapes()
            raise
        self._copy_weights_out()
        self._compare_shapes()

    def _set_order(self, index: int, order: Order) -> None:
        self._call(lib.gw_sync_set_layout, index, spell_order(order).encode())

    def _compare_shapes(self) -> None:
        """Compares all at once, and only if they differ, one by one to say where."""

        def compare(name: str, shape: object, layout: object) -> None:
            self._engine._expect_same({"shape": shape, "layout": layout})
            try:
                self._engine._call(lib.gw_barrier, ffi.NULL)
            except MismatchError as error:
                raise MismatchError(str(error).replace("gw_barrier", f'Sync "{name}"')) from None

        tensors = self._tensors.values()
        try:
            compare("", [squeezed(t.shape) for t in tensors], [t.order for t in tensors])
        except MismatchError:
            for name, tensor in self._tensors.items():
                compare(name, spell_shape(tensor.shape), spell_order(tensor.order))

    def _destroy(self, handle: Any) -> None:
        self._watches = []
        super()._destroy(handle)

    def _index(self, name: str) -> int:
        if name not in self._indices:
            raise KeyError(f"the sync has no tensor {name!r}")
        return self._indices[name]

    def _mark(self, indices: Any) -> None:
        follow_stream(self._gpu)
        check(lib.gw_sync_ready_many(self._handle, indices, len(indices)))

    def _delivered(self) -> list[Step]:
        span, info = ffi.new("uint64_t[2]"), ffi.new("gw_step_info *")
        check(lib.gw_sync_delivered(self._handle, span, span + 1))
        steps = []
        for step in range(span[0], span[0] + span[1]):
            check(lib.gw_sync_step_info(self._handle, step, info))
            steps.append(Step(step, info.weight, bool(info.nonfinite)))
        return steps

    def set_weight(self, weight: float) -> None:
        """Weights this rank's coming step, before its first mark. At 0 no marks are needed."""
        self._call(lib.gw_sync_set_weight, weight)

    def ready(self, *names: str) -> None:
        """Hands tensors to the library until wait() returns. From any thread; does not block.

        Raises StateError if the program has replaced a tensor, as zero_grad() or `tensor.data = x`
        may, or has grown a CUDA tensor. If that happens in flight, wait() raises it.
        """
        indices = [self._index(name) for name in names]
        if self._is_first_mark:
            # A program may make its arrays the gradients only after it has made the sync.
            self._is_first_mark = False
            find_parameters(self._watches)
        watches = [self._watches[index] for index in indices if self._watches]  # none once closed
        for watch in watches:
            watch.check_before_mark()
        for watch in watches:
            watch.mark()
        self._mark(indices)

    def _call_on_tensors(self, function: Any, *arguments: object) -> None:
        """Makes a call that may write to any tensor."""
        for watch in self._watches:
            watch.operand.check_memory()
        follow_stream(self._gpu)
        self._call(function, *arguments)

    def _copy_weights_in(self) -> None:
        """Unlike gradients, weights are also read without a mark."""
        for watch in self._watches if self._has_weights else ():
            watch.operand.check_memory()
            watch.refresh()
        if self._has_weights:
            follow_stream(self._gpu)

    def _copy_weights_out(self) -> None:
        for watch in self._watches if self._has_weights else ():
            watch.deliver()

    def _write_tensors(self, function: Any, *arguments: object) -> None:
        self._call_on_tensors(function, *arguments)
        for watch in self._watches:
            watch.deliver()

    def _deliver(self, function: Any) -> list[Step]:
        self._write_tensors(function)
        steps = self._delivered()
        for watch in self._watches if steps else ():
            watch.check_after_delivery()
        return steps

    def done(self) -> bool:
        """Whether wait() would return at once."""
        done = ffi.new("int *")
        self._copy_weights_in()
        self._call_on_tensors(lib.gw_sync_test, done)
        return bool(done[0])

    def wait(self) -> list[Step]:
        """Ends the step. The tensors hold the sum of the results of the steps that it returns."""
        with self._lock:
            self._copy_weights_in()
            return self._deliver(lib.gw_sync_wait)

    def undo(self) -> None:
        """Puts the codec's state back as "nonfinite=skip" does. Collective, right after wait()."""
        self._call_in_turn(lib.gw_sync_undo)

    def drain(self) -> list[Step]:
        """Delivers all outstanding steps, as wait() does. Collective, between steps."""
        with self._engine._lock, self._lock:
            self._copy_weights_in()
            return self._deliver(lib.gw_sync_drain)

    def in_flight(self, step: int) -> None:
        """Leaves in the tensors this rank's estimate of the result of an undelivered step.

        Local, between steps. It needs "lookahead=on". The undelivered steps are the last
        counters()["lag"] before counters()["steps"].
        """
        with self._lock:
            self._write_tensors(lib.gw_sync_in_flight, number("uint64_t", step))

    def set_anchor(self) -> None:
        """With "exchange=weights", has all ranks start anew from rank 0's present values.

        Collective, between steps. It is for weights that are set after the sync is made.
        """
        with self._engine._lock, self._lock:
            self._copy_weights_in()
            self._write_tensors(lib.gw_sync_set_anchor)

    def set_loss_scale(self, scale: float) -> None:
        """Says by what gradients are multiplied from now on. A change is collective."""
        with self._checking():
            scale = number("double", scale)
        self._call_in_turn(lib.gw_sync_set_loss_scale, scale)

    def _blank_residual(self, name: str) -> NDArray[np.floating[Any]]:
        self._index(name)
        shape, order, dtype = self._tensors[name]
        model = np.zeros(0, np.float64 if dtype == "float64" else np.float32)
        blank: NDArray[np.floating[Any]] = empty(model, shape, order)
        return blank

    def residual(self, name: str) -> NDArray[np.floating[Any]]:
        """What the codec still owes of a tensor, over all ranks. Collective, between steps."""
        with self._checking():
            owed = self._blank_residual(name)
        self._call_in_turn(lib.gw_sync_residual_get, text(name), pointer(owed), owed.size)
        return owed

    def set_residual(self, name: str, values: ArrayLike) -> None:
        """Replaces it with `values`, the same on all ranks. Collective, between steps."""
        with self._checking():
            owed = self._blank_residual(name)
            owed[...] = values
        self._call_in_turn(lib.gw_sync_residual_set, text(name), pointer(owed), owed.size)

    def audit(self, name: str) -> Audit:
        """Of the last step of a tensor that has "audit=on". Collective, between steps."""
        return read_audit(self, lib.gw_sync_audit_get, name)

    def counters(self) -> dict[str, int]:
        """This rank's counters, such as "steps" and "bytes_sent"."""
        return self._counters(lib.gw_sync_counter, "gw_sync_stat", "GW_SYNC_")

    def save(self, path: FilePath) -> None:
        """Writes residuals and undelivered steps. Collective; only rank 0 touches the file."""
        with self._checking():
            self._copy_weights_in()
        self._call_on_file(lib.gw_sync_save, path)

    def load(self, path: FilePath) -> None:
        """Replaces them with those of a checkpoint. Collective; a failure changes nothing."""
        with self._checking():
            self._copy_weights_in()
        self._call_on_file(lib.gw_sync_load, path)
        self._copy_weights_out()
