"""Puts the hooks of prepared models into Accelerate's checkpoints and its log.

A prepared model does not lead to its Accelerator, so three methods of that class are wrapped.

Many scripts call save_state() on rank 0 alone. So where any rank's state will do for all, each
caller writes its own and waits for nobody. Other options need all ranks, and get one file.
"""

import contextlib
import functools
import sys
import weakref
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from .._arguments import option
from .._ddp.model import unwrap
from .._errors import StateError
from .._hook import Hook
from .training import Training, from_each_rank, from_rank, without_accelerate

_attached: "weakref.WeakKeyDictionary[Hook, _Prepared]" = weakref.WeakKeyDictionary()


def is_prepared(model: object) -> bool:
    return "accelerate" in sys.modules and getattr(model, "_is_accelerate_prepared", False)


def plain_optimizers(given: Any) -> Any:
    if isinstance(given, Iterable):
        return list(map(without_accelerate, given))
    return without_accelerate(given)


def _owes_by_rank(options: str) -> bool:
    return (
        option(options, "codec") not in ("", "none", "fp16", "bf16", "drive")
        or option(options, "feedback") == "on"
        or option(options, "momentum") not in ("", "0")
    )


class _Prepared(Training):
    def __init__(self, hook: Hook, model: nn.Module, options: str, overrides: list[str]) -> None:
        super().__init__(weakref.proxy(hook), model, options)
        # An Accelerator lists a model with or without its wrappers, but the layers are the same.
        layers = [m for m in model.modules() if any(p.requires_grad for p in m.parameters(False))]
        self.layer = weakref.ref(layers[-1])
        self.needs_all_ranks = (
            self.ranks_diverge
            or not isinstance(unwrap(model), DistributedDataParallel)
            or any(_owes_by_rank(f"{options} {own}") for own in ["", *overrides])
        )

    def is_open(self) -> bool:
        with contextlib.suppress(StateError):
            return bool(self.hook.counters())
        return False

    def save_in(self, folder: Path, name: str) -> None:
        whole = folder / f"{name}.state"
        if self.needs_all_ranks:
            self.save(whole)
            return
        whole.unlink(missing_ok=True)  # an earlier run's, which a load would prefer
        state = self.hook.counters()["steps"], self.hook.state_dict()
        torch.save(state, folder / f"{name}.rank{dist.get_rank()}.pt")

    def load_from(self, folder: Path, name: str) -> None:
        if self.load(folder / f"{name}.state"):
            return
        files = [folder / f"{name}.rank{dist.get_rank()}.pt", *sorted(folder.glob(f"{name}.rank*"))]
        file = next(filter(Path.is_file, files), None)
        step, state = torch.load(file, weights_only=True) if file else (None, None)
        steps = from_each_rank(step)
        if len(set(steps)) > 1:  # some ranks have no file, or that of an earlier save
            state = from_rank(next(r for r, its in enumerate(steps) if its is not None), state)
        if state is not None:
            self.hook.load_state_dict(state)


def follow(hook: Hook, model: nn.Module, options: str, overrides: Iterable[str]) -> None:
    prepared = _Prepared(hook, model, options, list(overrides))
    for earlier in [each for each, its in _attached.items() if its.layer() is prepared.layer()]:
        del _attached[earlier]
    _attached[hook] = prepared
    _wrap(sys.modules["accelerate"].Accelerator)


def _hooks_of(accelerator: Any) -> dict[str, _Prepared]:
    """By the names of their files."""
    layers = {layer for model in accelerator._models for layer in model.modules()}
    own = [each for each in _attached.values() if each.layer() in layers and each.is_open()]
    return {f"gradweave_{n}" if n else "gradweave": each for n, each in enumerate(own)}


@functools.cache
def _wrap(kind: Any) -> None:
    plain_save, plain_load, plain_log = kind.save_state, kind.load_state, kind.log

    @functools.wraps(plain_save)
    def save_state(self: Any, *args: Any, **kwargs: Any) -> Any:
        hooks = _hooks_of(self)
        for each in hooks.values():
            if each.needs_all_ranks:
                each.hook.synchronize()
        if diverging := [each for each in hooks.values() if each.ranks_diverge]:
            diverging[0].follow_rank_0([*self._optimizers, *self._schedulers, self.scaler])

        # Before Accelerate's own files, so that no crash leaves them complete without these.
        def save_hooks(_models: object, _weights: object, folder: str) -> None:
            for name, each in hooks.items():
                each.save_in(Path(folder), name)

        with self.register_save_state_pre_hook(save_hooks):
            return plain_save(self, *args, **kwargs)

    @functools.wraps(plain_load)
    def load_state(self: Any, *args: Any, **kwargs: Any) -> None:
        folders: list[str] = []
        with self.register_load_state_pre_hook(lambda _models, folder: folders.append(folder)):
            plain_load(self, *args, **kwargs)
        for name, each in _hooks_of(self).items():
            each.load_from(Path(folders[0]), name)

    @functools.wraps(plain_log)
    def log(self: Any, values: dict[str, Any], *args: Any, **kwargs: Any) -> None:
        totals: dict[str, int] = {}
        for each in _hooks_of(self).values():
            totals = {key: totals.get(key, 0) + count for key, count in each.traffic().items()}
        plain_log(self, {**values, **totals}, *args, **kwargs)

    kind.save_state, kind.load_state, kind.log = save_state, load_state, log
