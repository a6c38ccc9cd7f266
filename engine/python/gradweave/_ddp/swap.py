"""Has the forward and backward passes of a model, and nothing else, see other weights.

A parameter only points at other memory meanwhile, so its true values are never written or copied.
"""

import dataclasses
import weakref
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch.nn import Parameter

from .model import eager
from .passes import when_over


def _tensors_in(value: Any, seen: set[int]) -> Iterator[torch.Tensor]:
    """Also those in objects of any class, such as a distribution."""
    if isinstance(value, torch.Tensor):
        yield value
    elif id(value) not in seen and not callable(value):
        seen.add(id(value))
        if isinstance(value, list | tuple | Mapping):
            parts = value.values() if isinstance(value, Mapping) else value
        elif dataclasses.is_dataclass(value):
            parts = [getattr(value, field.name, None) for field in dataclasses.fields(value)]
        else:
            parts = [part for part in getattr(value, "__dict__", {}).values() if _is_data(part)]
        for part in parts:
            yield from _tensors_in(part, seen)


def _is_data(value: object) -> bool:
    kinds = torch.Tensor, torch.distributions.Distribution, list, tuple, Mapping
    return isinstance(value, kinds)


class Swap:
    def __init__(self, parameters: list[Parameter], others: list[torch.Tensor]) -> None:
        self._parameters, self._idle = parameters, others
        self.is_on = False
        self._passes = 0  # that it has been turned on for

    def turn(self, on: bool) -> None:
        if on == self.is_on:
            return
        self.is_on, idle = on, self._idle
        self._idle = [parameter.data for parameter in self._parameters]
        for parameter, values in zip(self._parameters, idle, strict=True):
            parameter.data = values
        torch.clear_autocast_cache()

    def cover_backward(self, output: object) -> None:
        """Turns it on for each backward pass that comes through `output`, while it exists."""
        reference = weakref.ref(self)

        def enter(_gradient: torch.Tensor) -> None:
            if (swap := reference()) is not None:
                swap._enter_backward()

        for tensor in _tensors_in(output, set()):
            # A view loses its hooks when the program changes it in place.
            for each in tensor, tensor._base:
                if each is not None and each.grad_fn is not None:
                    each.register_hook(eager(enter))

    def _enter_backward(self) -> None:
        if not self.is_on:
            self._passes += 1
            number = self._passes
            when_over(lambda: self.turn(self.is_on and self._passes != number))
            self.turn(True)
