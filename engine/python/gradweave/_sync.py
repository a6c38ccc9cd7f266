"""A model's gradients, exchanged in place while the backward pass goes on."""

import contextlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ._arguments import (
    FLOATS,
    Array,
    Buffer,
    FilePath,
    buffer,
    follow_stream,
    forbid_resizing,
    number,
    text,
)
from ._collectives import Audit, read_audit
from ._engine import Engine, Member, world
from ._errors import Error, check
from ._native import ffi, lib

_REFUSED_TENSOR = (b"(refused)", ffi.NULL, 0, lib.GW_F32, ffi.NULL, ffi.NULL)


@dataclass(frozen=True)
class Step:
    """A delivered step, which is the same on all ranks."""

    number: int
    weight: float
    """The total over the ranks."""
    nonfinite: bool
    """Its result had a NaN or an infinity; with "nonfinite=skip" it was undone."""


def refusing_sync(engine: Engine) -> contextlib.AbstractContextManager[None]:
    """If the block raises, fails the making of the peers' sync."""
    return engine._refusing(lib.gw_sync_create, ffi.NULL, ffi.NULL)


class Sync(Member):
    """Exchanges `tensors` in place: in each step, mark each one ready() and then wait().

    Making one is collective, with the same names in the same order on all ranks. `overrides`
    gives some tensors options of their own.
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
        with refusing_sync(engine):
            encoded = text(options)
        super().__init__(engine, encoded)
        self._indices: dict[str, int] = {}
        self._residual_kinds: dict[str, tuple[tuple[int, ...], type[np.floating[Any]]]] = {}
        self._gpu: Any = None
        try:
            try:
                self._add_all(tensors, overrides or {})
            except Exception:
                # Peers whose tensors were fine learn here which one this rank lacks, or has too.
                with contextlib.suppress(Error):
                    self._call(lib.gw_sync_add, *_REFUSED_TENSOR)
                    self._commit()
                raise
            self._commit()
        except Exception:
            self.close()
            raise

    def _add_all(self, tensors: Mapping[str, Array], overrides: Mapping[str, str]) -> None:
        if unknown := overrides.keys() - tensors.keys():
            raise ValueError(f"overrides names no tensor of the sync: {sorted(unknown)}")
        for name, array in tensors.items():
            data = buffer(array, f"tensor {name!r}", writes=True)
            forbid_resizing(data)
            where = data.pointer, data.size, FLOATS[data.dtype]
            self._call(lib.gw_sync_add, text(name), *where, text(overrides.get(name, "")), ffi.NULL)
            self._keep(len(self._indices), data)
            self._indices[name] = len(self._indices)
            kind = np.float64 if data.dtype == "float64" else np.float32
            self._residual_kinds[name] = tuple(array.shape), kind

    def _keep(self, index: int, data: Buffer) -> None:
        self._arrays[index] = data
        self._gpu = self._gpu or data.gpu

    def _commit(self) -> None:
        self._call_in_turn(lib.gw_sync_commit)

    def _index(self, name: str) -> int:
        if name not in self._indices:
            raise KeyError(f"the sync has no tensor {name!r}")
        return self._indices[name]

    def _mark(self, indices: Any) -> None:
        follow_stream(self._gpu)
        check(lib.gw_py_sync_ready(self._handle, indices, len(indices)))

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
        """Hands tensors to the library until wait() returns. From any thread; does not block."""
        self._mark([self._index(name) for name in names])

    def done(self) -> bool:
        """Whether wait() would return at once."""
        done = ffi.new("int *")
        follow_stream(self._gpu)
        self._call(lib.gw_sync_test, done)
        return bool(done[0])

    def wait(self) -> list[Step]:
        """Ends the step. The tensors hold the sum of the results of the steps that it returns."""
        follow_stream(self._gpu)
        with self._lock:
            self._call(lib.gw_sync_wait)
            return self._delivered()

    def drain(self) -> list[Step]:
        """Delivers all outstanding steps, as wait() does. Collective, between steps."""
        follow_stream(self._gpu)
        with self._engine._lock, self._lock:
            self._call(lib.gw_sync_drain)
            return self._delivered()

    def set_loss_scale(self, scale: float) -> None:
        """Says by what gradients are multiplied from now on. A change is collective."""
        with self._refusing_in_turn(lib.gw_sync_set_loss_scale, float("nan")):
            scale = number("double", scale)
        self._call_in_turn(lib.gw_sync_set_loss_scale, scale)

    def residual(self, name: str) -> NDArray[np.floating[Any]]:
        """What the codec still owes of a tensor, over all ranks. Collective, between steps."""
        with self._refusing_in_turn(lib.gw_sync_residual_get, ffi.NULL, ffi.NULL, 0):
            self._index(name)
            values = np.empty(*self._residual_kinds[name])
        self._call_in_turn(
            lib.gw_sync_residual_get, text(name), ffi.from_buffer(values), values.size
        )
        return values

    def set_residual(self, name: str, values: ArrayLike) -> None:
        """Replaces it with `values`, the same on all ranks. Collective, between steps."""
        with self._refusing_in_turn(lib.gw_sync_residual_set, ffi.NULL, ffi.NULL, 0):
            self._index(name)
            full = np.empty(*self._residual_kinds[name])
            full[...] = values
        self._call_in_turn(lib.gw_sync_residual_set, text(name), ffi.from_buffer(full), full.size)

    def audit(self, name: str) -> Audit:
        """Of the last step of a tensor that has "audit=on". Collective, between steps."""
        return read_audit(self, lib.gw_sync_audit_get, name)

    def counters(self) -> dict[str, int]:
        """This rank's counters, such as "steps" and "bytes_sent"."""
        return self._counters(lib.gw_sync_counter, "gw_sync_stat", "GW_SYNC_")

    def save(self, path: FilePath) -> None:
        """Writes residuals and undelivered steps. Collective; only rank 0 touches the file."""
        self._call_on_file(lib.gw_sync_save, path)

    def load(self, path: FilePath) -> None:
        """Replaces them with those of a checkpoint. Collective; a failure changes nothing."""
        self._call_on_file(lib.gw_sync_load, path)


class MovableSync(Sync):
    """A sync whose tensors can change their memory, and keep their residuals."""

    def _commit(self) -> None:
        lib.gw_py_sync_loosen(self._handle)
        super()._commit()

    def move(self, index: int, array: Array) -> None:
        """Replaces an unmarked tensor with one of the same size, type and device."""
        handle, data = self._handle, buffer(array, "a gradient", writes=True)
        old: Any = self._arrays[index]
        if (data.size, data.dtype, data.gpu) != (old.size, old.dtype, old.gpu):
            name = list(self._indices)[index]
            raise ValueError(f"{name!r} has changed its size, type or device")
        self._engine._run(lib.gw_py_sync_move, handle, index, data.pointer, holds=(old, data))
        self._keep(index, data)
