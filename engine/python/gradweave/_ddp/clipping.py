"""What the program does to delivered gradients before its optimizers take them.

It may accumulate, unscale and clip them, in code that the hook cannot run again. So the hook
measures the outcome, and treats alike the gradients that it steps on by itself.
"""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch.optim import Optimizer

from .many import norms
from .optimizers import parameters_of
from .sync import Bucket, BucketSync

# The last factor would let a spike through. A gradient may be this much longer than is expected.
_MOST_GROWTH = 4


class Measured(NamedTuple):
    """Of the last optimizer step that had a finite gradient other than zero."""

    factor: float
    """The norm that the optimizers took, over that of the unscaled delivery."""
    norm: float
    """That they took."""
    passes: int
    """That were delivered for it."""


class Clipping:
    def __init__(self, sync: BucketSync, indices: Mapping[int, int]) -> None:
        """`indices` are the sync's, by the ids of the parameters."""
        self._sync, self._indices = sync, indices
        self.last: Measured | None = None
        self.start_step()

    def start_step(self) -> None:
        self.passes = 0
        """Since the last optimizer step."""
        self._delivered: dict[int, float] = {}
        self._taken: dict[int, float] = {}

    def note_delivery(self, buckets: list[Bucket]) -> None:
        self.passes += 1
        found = norms(dict(place for bucket in buckets for place in self._sync.places(bucket)))
        scale = self._sync.scale
        self._delivered = {index: norm / scale for index, norm in found.items()}

    @torch.no_grad()
    def note_update(self, optimizer: Optimizer) -> None:
        grads: dict[int, Any] = {
            self._indices[id(parameter)]: parameter.grad
            for parameter in parameters_of(optimizer)
            if parameter.grad is not None and self._indices.get(id(parameter)) in self._delivered
        }
        scale = getattr(optimizer, "grad_scale", None)  # a fused optimizer unscales by itself
        scale = 1.0 if scale is None else float(scale)
        self._taken |= {index: norm / scale for index, norm in norms(grads).items()}

    def end_step(self) -> None:
        taken = math.hypot(*self._taken.values())
        delivered = math.hypot(*(self._delivered.get(index, 0) for index in self._taken))
        if 0 < taken < math.inf and 0 < delivered < math.inf:
            self.last = Measured(taken / delivered, taken, self.passes)
        self.start_step()

    def factor(self, norm: float, growth: float) -> float:
        """For a gradient at the sync's loss scale, which may well be `growth` times the last."""
        if self.last is None:
            return 1 / self._sync.scale
        longest = _MOST_GROWTH * growth * self.last.norm
        return min(self.last.factor / self._sync.scale, longest / norm if norm > 0 else math.inf)
