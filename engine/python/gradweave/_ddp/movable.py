"""A sync that is made on stand-ins, and whose tensors get their memory anew in each step."""

from collections.abc import Mapping
from typing import Any, Protocol

import numpy as np
import torch

from .._arguments import HAS_CUDA, Array, option
from .._engine import Engine
from .._native import ffi, lib
from .._sync import Sync


class HasTimeout(Protocol):
    def timeout(self) -> float:
        """Of a process group, in seconds."""


def working_device(device: torch.device) -> torch.device:
    """Where a sync of tensors on `device` works: the host, or a GPU that the library can reach."""
    return device if device.type == "cuda" and HAS_CUDA else torch.device("cpu")


def staged(values: torch.Tensor, device: torch.device) -> torch.Tensor:
    """`values`, or their copy where the sync works."""
    if values.device == device:
        return values
    pinned = values.is_cuda and device.type == "cpu"
    return torch.empty_like(values, device=device, pin_memory=pinned).copy_(values)


class MovableSync(Sync):
    def _add_all(self, tensors: Mapping[str, Array], overrides: Mapping[str, str]) -> None:
        super()._add_all(tensors, overrides)
        # No program has the stand-ins, and the search for their users reads the whole heap.
        self._watches.clear()

    def _choose_timeout(self, engine: Engine, options: str, group: HasTimeout) -> None:
        timeout = option(f"{engine._options} {options}", "timeout")
        self._follows_group, self._seconds = not timeout, float(timeout or group.timeout())

    @property
    def timeout(self) -> str:
        """As an option, for the hook's other exchanges."""
        return f"timeout={self._seconds}"

    def follow_timeout(self, group: HasTimeout) -> None:
        """A process group's timeout can be changed at any time."""
        if self._follows_group and self._seconds != (seconds := group.timeout()):
            self._call(lib.gw_sync_set_timeout, seconds)
            self._seconds = seconds

    @property
    def scale(self) -> float:
        """The loss scale of the state."""
        scale = ffi.new("double *")
        lib.gw_sync_loss_scale(self._handle, scale)
        return float(scale[0])

    def export_state(self) -> torch.Tensor:
        size = ffi.new("size_t *")
        self._call(lib.gw_sync_export, ffi.NULL, 0, size)
        state = np.empty(size[0], np.uint8)
        self._call(lib.gw_sync_export, ffi.from_buffer(state), state.size, size)
        return torch.from_numpy(state)

    def import_state(self, state: Any) -> None:
        self._call_in_turn(lib.gw_sync_import, ffi.from_buffer(state), state.size)
