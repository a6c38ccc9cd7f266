"""A copy of an optimizer that steps other tensors, unseen by the program's hooks and schedulers."""

import copy
import inspect
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import torch
from torch.optim import Optimizer

from . import many

# Attributes that a shadow has its own of, or none: a scheduler's wrapper, and a GradScaler's notes.
_NOT_SHARED = {"state", "param_groups", "step", "grad_scale", "found_inf"}


def _plain_step(optimizer: Optimizer) -> Any:
    """Its class's step(), without the wrapper that runs hooks."""
    return inspect.unwrap(type(optimizer).step, stop=lambda step: not hasattr(step, "hooked"))


def _shared(optimizer: Optimizer) -> dict[str, Any]:
    return {
        name: type(value)() if name.endswith("_hooks") else value
        for name, value in vars(optimizer).items()
        if name not in _NOT_SHARED
    }


def _is_constant(value: object) -> bool:
    if isinstance(value, tuple):
        return all(map(_is_constant, value))
    return value is None or isinstance(value, str | int | float | torch.dtype | torch.device)


def is_standard(optimizer: Optimizer) -> bool:
    """Whether its step() is PyTorch's own. Another's may, for one, wait for other ranks."""
    return _plain_step(optimizer).__module__.startswith("torch.optim.")


def needs_closure(optimizer: Optimizer) -> bool:
    closure = inspect.signature(_plain_step(optimizer)).parameters.get("closure")
    return closure is not None and closure.default is closure.empty


def obstacle(optimizer: Optimizer) -> str:
    """Why it cannot step by itself on a gradient and a copy of its state, or "" if it can."""
    if needs_closure(optimizer):
        return "its step() needs a closure"
    for name, value in () if is_standard(optimizer) else _shared(optimizer).items():
        if not (name == "defaults" or name.endswith("_hooks") or _is_constant(value)):
            return f"it keeps `{name}` outside its `state`"
    return ""


def _cloned(values: Mapping[str, Any], owed: list[Any]) -> dict[str, Any]:
    """Plain tensors are left empty, and added to `owed` with their originals for one copy."""

    def clone(value: Any) -> Any:
        if type(value) is torch.Tensor and value.layout == torch.strided:
            owed.append((torch.empty_like(value), value))
            return owed[-1][0]
        return value.clone() if isinstance(value, torch.Tensor) else copy.deepcopy(value)

    return {key: clone(value) for key, value in values.items() if key != "params"}


class Shadow:
    """`stand_ins` has, by the id of a parameter, the tensor that is stepped in its place."""

    def __init__(self, optimizer: Optimizer, stand_ins: Mapping[int, torch.Tensor]) -> None:
        self._copy = shadow = object.__new__(type(optimizer))
        vars(shadow).update(_shared(optimizer), state=defaultdict(dict), param_groups=[])
        owed: list[tuple[torch.Tensor, torch.Tensor]] = []
        for group in optimizer.param_groups:
            own = {p: stand_ins[id(p)] for p in group["params"] if id(p) in stand_ins}
            shadow.param_groups.append(_cloned(group, owed) | {"params": list(own.values())})
            for parameter, stand_in in own.items():
                if parameter in optimizer.state:
                    shadow.state[stand_in] = _cloned(optimizer.state[parameter], owed)
        many.copy(owed)

    def step(self) -> None:
        _plain_step(self._copy)(self._copy)
