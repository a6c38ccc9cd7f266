"""A hook's engines and syncs. They outlive a model that is dropped, so they must not hold it."""

import contextlib
import weakref
from typing import Any

import torch

from .._ddp import groups
from .._engine import Engine
from .._errors import Error
from .ranks import Ranks
from .sync import UnitSync

# By the ranks of their models: each hook, and its resources.
_attached: dict[tuple[int, ...], list[tuple[weakref.ref[Any], "Resources"]]] = {}


class Resources:
    def __init__(self) -> None:
        self.engines: dict[Any, Engine] = {}
        """By process group."""
        self.syncs: list[UnitSync] = []
        self._own: list[Engine] = []

    def open_engine(self, process_group: Any, device: torch.device, options: str) -> None:
        if process_group not in self.engines:
            engine, is_own = groups.engine_for(process_group, device, options, in_order=True)
            self.engines[process_group] = engine
            if is_own:
                self._own.append(engine)

    def register(self, hook: object, ranks: Ranks) -> None:
        """Collective, which the garbage collector is not. Frees what all ranks have dropped."""
        earlier, kept = _attached.get(ranks.members, []), []
        held = ranks.gather([reference() is not None for reference, _ in earlier])
        for entry, *by_rank in zip(earlier, *held, strict=True):
            if any(by_rank):
                kept.append(entry)
            else:
                entry[1].close()
        _attached[ranks.members] = [*kept, (weakref.ref(hook), self)]

    def close(self) -> None:
        for each in (*self.syncs, *self._own):
            with contextlib.suppress(Error):
                each.close()
