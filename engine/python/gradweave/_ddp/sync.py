"""A sync whose tensors lie wherever DDP has its buckets in the current step."""

import contextlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from .._arguments import HAS_CUDA, Array, follow_stream, text
from .._engine import Engine
from .._errors import Error, check, failure
from .._layout import order_of
from .._native import ffi, lib
from .._sync import Step, Sync, refusing_sync
from .model import WRAPPERS, Model, flat_like

_WRAPPER_TEXTS = [ffi.new("char[]", wrapper.encode()) for wrapper in WRAPPERS]
_WRAPPERS = ffi.new("char *[]", [*_WRAPPER_TEXTS, ffi.NULL])


@dataclass(slots=True)
class Bucket:
    """The gradients of some parameters, end to end in `values`."""

    values: torch.Tensor
    indices: list[int]


def _home(model: Model) -> torch.device:
    """Where the sync works: the host, or a GPU that the library can reach."""
    device = model.parameters[0].device if model.parameters else torch.device("cpu")
    return device if device.type == "cuda" and HAS_CUDA else torch.device("cpu")


def _stage(values: torch.Tensor, home: torch.device) -> torch.Tensor:
    """`values`, or their copy where the sync works."""
    if values.device == home:
        return values
    pinned = values.is_cuda and home.type == "cpu"
    return torch.empty_like(values, device=home, pin_memory=pinned).copy_(values)


class BucketSync(Sync):
    """It holds a bucket only from hand_over() until the step ends, and never the model."""

    def __init__(
        self, model: Model, options: str, overrides: Mapping[str, str], engine: Engine
    ) -> None:
        with refusing_sync(engine):
            overrides = {model.tensor_name(name): own for name, own in overrides.items()}
            each = [
                lib.gw_py_read_options(engine._handle, b"op=mean " + text(options) + b" " + text(o))
                for o in ["", *overrides.values()]
            ]
            self.home = _home(model)
            # Stand-ins, whose pages are never touched.
            tensors = {
                name: flat_like(parameter, self.home)
                for name, parameter in zip(model.names, model.parameters, strict=True)
            }
        self.averages: bool = all(traits.averages for traits in each)
        self.exact: bool = self.averages and all(traits.exact for traits in each)
        self.staleness: int = each[0].staleness
        self.bounded: bool = each[0].bounded
        self._sizes = [tensor.numel() for tensor in tensors.values()]
        self._dtypes = [tensor.dtype for tensor in tensors.values()]
        self._handed: list[tuple[Bucket, torch.Tensor]] = []
        self._follows_group = not each[0].has_timeout
        self._seconds: float = model.timeout() if self._follows_group else each[0].timeout

        # Without state that a NaN could spoil, it is delivered as DDP delivers it.
        options = f"op=mean {'' if self.exact else 'nonfinite=skip'} {self.timeout} {options}"
        self.skips: bool = lib.gw_py_read_options(engine._handle, text(options)).skips
        super().__init__(tensors, options, overrides=overrides, engine=engine)
        for index, parameter in enumerate(model.parameters):
            self._set_order(index, order_of(parameter))
        self._arrays.clear()
        self._arrays["buckets"] = self._handed

    def _add_all(self, tensors: Mapping[str, Array], overrides: Mapping[str, str]) -> None:
        super()._add_all(tensors, overrides)
        # No program has the stand-ins, and the search for their users reads the whole heap.
        self._watches.clear()

    def _commit(self) -> None:
        lib.gw_py_sync_prepare(self._handle, _WRAPPERS)
        super()._commit()

    @property
    def timeout(self) -> str:
        """As an option, for the hook's other exchanges."""
        return f"timeout={self._seconds}"

    def follow_timeout(self, model: Model) -> None:
        """A process group's timeout can be changed at any time."""
        if self._follows_group and self._seconds != (seconds := model.timeout()):
            lib.gw_py_sync_set_timeout(self._handle, seconds)
            self._seconds = seconds

    @property
    def scale(self) -> float:
        """The loss scale of the state."""
        return float(lib.gw_py_sync_loss_scale(self._handle))

    def follow_scale(self, scale: float) -> None:
        """Collective if it is a change."""
        self._call_in_turn(lib.gw_py_sync_follow_scale, scale)

    def is_personal(self) -> bool:
        """Whether ranks may differ in their state."""
        return self.bounded or bool(lib.gw_py_sync_is_personal(self._handle))

    def has_carry(self) -> bool:
        return bool(lib.gw_py_sync_has_carry(self._handle))

    def places(self, bucket: Bucket) -> list[tuple[int, torch.Tensor]]:
        """Each tensor's index, and its part of the bucket."""
        parts = bucket.values.split([self._sizes[index] for index in bucket.indices])
        return list(zip(bucket.indices, parts, strict=True))

    def blank(self, index: int) -> Bucket:
        zeros = torch.zeros(self._sizes[index], dtype=self._dtypes[index], device=self.home)
        return Bucket(zeros, [index])

    def _move_to(self, bucket: Bucket) -> None:
        values, indices = bucket.values, bucket.indices
        size = sum(self._sizes[index] for index in indices)
        if values.numel() != size or any(self._dtypes[i] != values.dtype for i in indices):
            raise failure(
                lib.GW_ERR_STATE,
                f"the bucket of {list(self._indices)[indices[0]]!r} has changed its size or type; "
                "convert the model before DistributedDataParallel wraps it",
            )
        stage = _stage(values, self.home)
        self._handed.append((bucket, stage))
        self._call(lib.gw_py_sync_move, indices, len(indices), ffi.cast("char *", stage.data_ptr()))

    def _give_back(self) -> None:
        for bucket, stage in self._handed:
            if stage is not bucket.values:
                bucket.values.copy_(stage, non_blocking=True)
        self._handed.clear()

    def hand_over(self, bucket: Bucket) -> None:
        self._move_to(bucket)
        follow_stream(self._gpu)
        check(lib.gw_sync_ready_many(self._handle, bucket.indices, len(bucket.indices)))

    def missing(self) -> list[int]:
        """The tensors that have not been handed over in this step."""
        handed = {index for bucket, _ in self._handed for index in bucket.indices}
        return [index for index in range(len(self._sizes)) if index not in handed]

    def end_step(self) -> list[Step]:
        steps = self.wait()
        self._give_back()
        return steps

    def drain_to(self, buckets: list[Bucket]) -> list[Step]:
        for bucket in buckets:
            self._move_to(bucket)
        try:
            return self.drain()
        finally:
            self._give_back()

    def export_state(self) -> torch.Tensor:
        size = ffi.new("size_t *")
        self._call(lib.gw_sync_export, ffi.NULL, 0, size)
        state = np.empty(size[0], np.uint8)
        self._call(lib.gw_sync_export, ffi.from_buffer(state), state.size, size)
        return torch.from_numpy(state)

    def refusing_residual(self) -> contextlib.AbstractContextManager[None]:
        return self._refusing_in_turn(lib.gw_sync_residual_get, ffi.NULL, ffi.NULL, 0)

    def refusing_import(self) -> contextlib.AbstractContextManager[None]:
        return self._refusing_in_turn(lib.gw_sync_import, ffi.NULL, 0)

    def import_state(self, state: Any) -> None:
        self._call_in_turn(lib.gw_sync_import, ffi.from_buffer(state), state.size)

    def complete_steps(self) -> None:
        """Collective. Fills the steps that any rank has begun with zeros, and ends them."""
        begun = ffi.new("uint64_t *")
        self._call_in_turn(lib.gw_py_sync_most_begun, begun)
        while self.counters()["steps"] < begun[0]:
            for index in self.missing():
                self.hand_over(self.blank(index))
            self.end_step()

    def close(self) -> None:
        # Destroyed at different points of a step, a sync would take its engine with it.
        with contextlib.suppress(Error):
            self.complete_steps()
        with contextlib.suppress(Error):
            super().close()
