"""A framework runs one script on any number of processes, and leaves out DDP if there is one."""

import os
from collections.abc import Mapping
from typing import Any, NoReturn

import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from .._arguments import FilePath, text
from .._ddp.model import unwrap
from .._errors import StateError, check
from .._hook import Hook
from .._native import ffi, lib


def check_options(options: str) -> None:
    """So that a trial on one process finds a mistake in them, though it uses none."""
    check(lib.gw_option_get(text(options), b"codec", ffi.new("char[1024]"), 1024))


def is_alone(model: nn.Module) -> bool:
    size = dist.get_world_size() if dist.is_initialized() else int(os.getenv("WORLD_SIZE", "1"))
    return size <= 1 and not isinstance(unwrap(model), DistributedDataParallel)


class IdleHook(Hook):
    """Nothing travels, so it has no state."""

    def __init__(self, options: str) -> None:
        check_options(options)

    def residual(self, name: str) -> NoReturn:
        raise StateError("a job of one process codes no gradients")

    def audit(self, name: str) -> NoReturn:
        self.residual(name)

    def synchronize(self) -> None:
        pass

    def drain(self) -> bool:
        return False

    def save(self, path: FilePath) -> None:
        pass

    def load(self, path: FilePath) -> None:
        pass

    def state_dict(self) -> dict[str, Any]:
        return {}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        pass

    def counters(self) -> dict[str, int]:
        names = ffi.typeof("gw_sync_stat").relements
        return {name.removeprefix("GW_SYNC_").lower(): 0 for name in names}

    def close(self) -> None:
        pass
