"""What has happened to each parameter's `.grad` since the last step."""

import functools
import weakref
import zlib
from typing import Any

import numpy as np
import torch
from torch.nn import Parameter

from .model import accumulator, eager, remove_hooks
from .scaler import ScaleFinder


def _before_accumulation(history: "weakref.ref[History]", index: int, added: Any) -> None:
    if (alive := history()) is not None:
        alive.note(index, added[0] is not None)


class History:
    """DDP averages the whole of `.grad`, so a bucket does not show what a pass has added to it."""

    def __init__(self, parameters: list[Parameter], scales: ScaleFinder) -> None:
        self._parameters, self._scales = parameters, scales
        self.kept: dict[int, torch.Tensor] = {}
        """By index, what `.grad` held before the first pass since the last step, unless zeros."""
        self.used = np.zeros(len(parameters), bool)
        self._has_looked = False

        # Weakly, since no collector sees a cycle through an autograd node.
        before = functools.partial(eager(_before_accumulation), weakref.ref(self))
        handles = [
            accumulator(parameter).register_prehook(functools.partial(before, index))
            for index, parameter in enumerate(parameters)
        ]
        self.stop = weakref.finalize(self, remove_hooks, handles)

    def note(self, index: int, is_used: bool) -> None:
        self._scales.note_pass()
        if not self._has_looked:
            self._has_looked = True
            self.kept = {
                i: grad.clone() for i, grad in self._nonzero(range(len(self.used))).items()
            }
        elif index in self.kept and self._was_cleared(index):
            del self.kept[index]
        if is_used:
            self.used[index] = True

    def _was_cleared(self, index: int) -> bool:
        """By zero_grad(), after a pass under no_sync()."""
        if self.used[index]:
            return not self._nonzero([index])
        return self._parameters[index].grad is None

    def _nonzero(self, indices: Any) -> dict[int, torch.Tensor]:
        grads = {i: g.detach() for i in indices if (g := self._parameters[i].grad) is not None}
        if not grads:
            return {}
        # A GPU is waited for once.
        device = self._parameters[0].device
        found = torch.stack([(grad.norm() != 0).to(device) for grad in grads.values()]).tolist()
        return {i: grad for (i, grad), nonzero in zip(grads.items(), found, strict=True) if nonzero}

    def fingerprint(self) -> int:
        """Of `kept`; 0 only if that is empty."""
        crc = 0
        for index, values in self.kept.items():
            data: Any = values.cpu().reshape(-1).contiguous().view(torch.uint8).numpy()
            crc = zlib.crc32(data, zlib.crc32(index.to_bytes(4, "little"), crc))
        return crc + bool(self.kept)

    def reset(self) -> None:
        self.kept, self._has_looked = {}, False
        self.used[:] = False
