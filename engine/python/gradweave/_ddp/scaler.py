"""Finds the GradScaler of a backward pass.

A scaler leaves no trace in the gradients or the model, and PyTorch has no hook for it. So
GradScaler.scale() is wrapped, to tag the loss that it returns.
"""

import functools
from typing import Any, Protocol

import torch
from torch.utils._pytree import tree_flatten

from .model import after_backward, eager


class Scaler(Protocol):
    def get_scale(self) -> float: ...


running: Scaler | None = None
"""The scaler whose loss the current backward pass has come through."""


def _enter(scaler: Scaler, _gradient: torch.Tensor) -> None:
    global running
    running = scaler
    after_backward(_leave)


def _leave() -> None:
    global running
    running = None


@functools.cache
def watch_scalers() -> None:
    base: Any = getattr(torch.amp, "GradScaler", None) or torch.cuda.amp.GradScaler
    plain = base.scale

    @functools.wraps(plain)
    def scale(self: Any, outputs: Any) -> Any:
        scaled = plain(self, outputs)
        if self.is_enabled():
            for loss in tree_flatten(scaled)[0]:
                if isinstance(loss, torch.Tensor) and loss.requires_grad:
                    loss.register_hook(functools.partial(_enter, self))
        return scaled

    base.scale = eager(scale)
