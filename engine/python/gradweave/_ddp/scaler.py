"""Finds the loss scale of a backward pass.

A GradScaler leaves no trace in the gradients or the model, and PyTorch has no hook for it. So
GradScaler.scale() is wrapped, to tag the loss that it returns.
"""

import functools
import weakref
from typing import Any, Protocol

import torch
from torch.utils._pytree import tree_flatten

from .model import eager
from .passes import Mark

_LEAST_SCALE, _MOST_SCALE = 1e-30, 1e30  # that a sync takes


class Scaler(Protocol):
    def get_scale(self) -> float: ...


# The last backward pass that has come through a scaler, and how many each scaler has had.
latest_pass: tuple[Scaler, Mark] | None = None
_passes: weakref.WeakKeyDictionary[Scaler, int] = weakref.WeakKeyDictionary()


def _enter(scaler: Scaler, _gradient: torch.Tensor) -> None:
    global latest_pass
    latest_pass = scaler, Mark()
    _passes[scaler] = _passes.get(scaler, 0) + 1


def grad_scaler_class() -> Any:
    return getattr(torch.amp, "GradScaler", None) or torch.cuda.amp.grad_scaler.GradScaler


@functools.cache
def _tag_scaled_losses() -> None:
    base = grad_scaler_class()
    plain = base.scale

    @functools.wraps(plain)
    def scale(self: Any, outputs: Any) -> Any:
        scaled = plain(self, outputs)
        if self.is_enabled():
            for loss in tree_flatten(scaled)[0]:
                if isinstance(loss, torch.Tensor) and loss.requires_grad:
                    loss.register_hook(functools.partial(eager(_enter), self))
        return scaled

    base.scale = eager(scale)


class ScaleFinder:
    """One model's. Its scaler is the given one, or else the last that a pass has come through."""

    def __init__(self, given: Scaler | None) -> None:
        self.scaler, self._is_given = given, given is not None
        self._passes = 0  # the scaler's, at the last step
        if given is None:
            _tag_scaled_losses()

    def note_pass(self) -> None:
        if self._is_given or latest_pass is None:
            return
        scaler, mark = latest_pass
        if scaler is not self.scaler and mark.is_running():
            self.scaler, self._passes = scaler, 0

    def current(self) -> float | None:
        if self.scaler is None:
            return None
        return min(max(self.scaler.get_scale(), _LEAST_SCALE), _MOST_SCALE)

    def of_step(self) -> float | None:
        """None if the scaler has had no pass since the last step.

        Any pass of its counts: a program may cut its graph in two, and feed the model's half with
        the scaled gradients of the other.
        """
        if self.scaler is not None and not self._is_given:
            last, self._passes = self._passes, _passes[self.scaler]
            if last == self._passes:
                return None
        return self.current()
