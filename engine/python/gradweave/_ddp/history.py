"""What has happened to each parameter's `.grad` since the last step."""

import functools
import weakref
import zlib
from collections.abc import Callable
from typing import Any

import torch
from torch.nn import Parameter

from . import many, scaler
from .model import accumulator, eager, remove_hooks, untraced


def _before_accumulation(
    history: "weakref.ref[History]", look: Callable[..., None], index: int, added: Any
) -> None:
    """Runs for every parameter in every pass. In a usual step, only the first has work to do."""
    if (alive := history()) is None:
        return
    if alive.must_look or alive.scaled_pass is not scaler.latest_pass:
        look(alive, index)
    if added[0] is not None:
        alive.used[index] = True


class History:
    """DDP averages the whole of `.grad`, so a bucket does not show what a pass has added to it."""

    def __init__(self, parameters: list[Parameter], scales: scaler.ScaleFinder) -> None:
        self._parameters, self._scales = parameters, scales
        self.kept: dict[int, torch.Tensor] = {}
        """By index, what `.grad` held before the first pass since the last step, unless zeros."""
        self.used = bytearray(len(parameters))
        self.must_look, self._has_looked = True, False
        self.scaled_pass = scaler.latest_pass
        """As look() last saw it."""

        # Weakly, since no collector sees a cycle through an autograd node.
        before, look, weak = untraced(_before_accumulation), eager(History.look), weakref.ref(self)
        handles = [
            accumulator(parameter).register_prehook(functools.partial(before, weak, look, index))
            for index, parameter in enumerate(parameters)
        ]
        self.stop = weakref.finalize(self, remove_hooks, handles)

    def look(self, index: int) -> None:
        """Before a pass adds to the `.grad` of that parameter."""
        self.scaled_pass = scaler.latest_pass
        self._scales.note_pass()
        if not self._has_looked:
            self._has_looked = True
            nonzero = self._nonzero(range(len(self._parameters)))
            self.kept = {i: torch.empty_like(grad) for i, grad in nonzero.items()}
            many.copy(zip(self.kept.values(), nonzero.values(), strict=True))
        elif index in self.kept and self._was_cleared(index):
            del self.kept[index]
        self.must_look = bool(self.kept)

    def _was_cleared(self, index: int) -> bool:
        """By zero_grad(), after a pass under no_sync()."""
        if self.used[index]:
            return not self._nonzero([index])
        return self._parameters[index].grad is None

    def _nonzero(self, indices: Any) -> dict[int, torch.Tensor]:
        grads = {i: g for i in indices if (g := self._parameters[i].grad) is not None}
        return many.nonzero(grads)

    def fingerprint(self) -> int:
        """Of `kept`; 0 only if that is empty."""
        crc = zlib.crc32(repr(list(self.kept)).encode())
        return many.checksum(self.kept.values(), crc) + 1 if self.kept else 0

    def reset(self) -> None:
        self.kept, self.must_look, self._has_looked = {}, True, False
        self.used[:] = bytes(len(self.used))
