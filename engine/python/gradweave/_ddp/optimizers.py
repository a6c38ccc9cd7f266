"""Finds the optimizers of a model's parameters, and reports their steps."""

import functools
import gc
import itertools
import sys
import types
import weakref
from collections.abc import Callable, Iterable
from typing import Any, Protocol

import torch
from torch.optim import Optimizer

from .model import Model, eager
from .scaler import grad_scaler_class

_HAS_STEP_HOOKS = hasattr(Optimizer, "register_step_pre_hook")  # PyTorch 1 has none

# In the order of attaching, which all ranks share: a listener may wait for its peers.
_watches: "weakref.WeakValueDictionary[int, Watch]" = weakref.WeakValueDictionary()
_numbers = itertools.count()
_hooked: "weakref.WeakSet[Optimizer]" = weakref.WeakSet()
_steps_taken = 0  # by all optimizers


class Watch(Protocol):
    def before(self, optimizer: Optimizer) -> None: ...

    def after(self, optimizer: Optimizer) -> None: ...


class Listener(Protocol):
    def before_update(self, optimizer: Optimizer) -> None:
        """The gradients are as `optimizer` will take them."""

    def after_step(self) -> None:
        """All the model's optimizers have stepped, or a GradScaler has skipped them."""


def parameters_of(optimizer: Optimizer) -> list[torch.Tensor]:
    return [parameter for group in optimizer.param_groups for parameter in group["params"]]


def is_optimizer(value: object) -> bool:
    """A wrapper that leaves out Optimizer.__init__() is none, since its step() runs no hooks."""
    made = {"_zero_grad_profile_name", "param_groups"}
    return issubclass(type(value), Optimizer) and made <= vars(value).keys()


def _unwrapped(value: Any) -> list[Optimizer]:
    inner = getattr(value, "__dict__", {}).values()
    return [value] if is_optimizer(value) else list(filter(is_optimizer, inner))


def _all_optimizers() -> list[Optimizer]:
    """Those with the most state come last."""
    found = filter(is_optimizer, gc.get_objects())
    return sorted(found, key=lambda optimizer: len(vars(optimizer).get("state", ())))


def _before(optimizer: Optimizer) -> None:
    for watch in list(_watches.values()):
        watch.before(optimizer)


def _after(optimizer: Optimizer, *_: object) -> None:
    global _steps_taken
    _steps_taken += 1
    for watch in list(_watches.values()):
        watch.after(optimizer)


def _on_step(optimizer: Optimizer, args: Any, kwargs: Any) -> tuple[Any, Any]:
    """A pre-hook. With a closure, the gradients exist only when that has returned."""

    def then_report(closure: Callable[[], Any]) -> Any:
        loss = closure()
        _before(optimizer)
        return loss

    if callable(closure := kwargs.get("closure")):
        return args, kwargs | {"closure": functools.partial(then_report, closure)}
    if len(args) > 1 and callable(args[1]):
        return (args[0], functools.partial(then_report, args[1]), *args[2:]), kwargs
    _before(optimizer)
    return args, kwargs


def _add_hooks(optimizer: Any, *_: object) -> None:
    """They are its own, since the global ones run before a hook in which the program clips."""
    if optimizer in _hooked:
        return
    _hooked.add(optimizer)
    if _HAS_STEP_HOOKS:
        optimizer.register_step_pre_hook(eager(_on_step))
        optimizer.register_step_post_hook(eager(_after))
        return
    plain = optimizer.step

    @functools.wraps(plain)
    def step(*args: Any, **kwargs: Any) -> Any:
        args, kwargs = _on_step(optimizer, args, kwargs)
        loss = plain(*args[1:], **kwargs)
        _after(optimizer)
        return loss

    optimizer.step = types.MethodType(step, optimizer)


@functools.cache
def _watch_all_steps() -> None:
    if _HAS_STEP_HOOKS:
        sys.modules[Optimizer.__module__].register_optimizer_step_pre_hook(eager(_add_hooks))
        return
    base: Any = Optimizer
    plain = base._hook_for_profile

    def on_creation(optimizer: Optimizer) -> None:
        plain(optimizer)
        _add_hooks(optimizer)

    base._hook_for_profile = on_creation
    for optimizer in _all_optimizers():
        _add_hooks(optimizer)


@functools.cache
def _watch_skipped_steps() -> None:
    scaler = grad_scaler_class()
    plain = scaler.step

    @functools.wraps(plain)
    def step(self: Any, optimizer: Optimizer, *args: Any, **kwargs: Any) -> Any:
        taken = _steps_taken
        loss = plain(self, optimizer, *args, **kwargs)
        for skipped in _unwrapped(optimizer) if taken == _steps_taken else ():
            _before(skipped)
            _after(skipped)
        return loss

    scaler.step = step


def watch_steps(watch: Watch) -> None:
    """Tells it of the steps of all optimizers, for as long as it lives."""
    _watch_all_steps()
    _watches[next(_numbers)] = watch


class Optimizers:
    """One model's. A step ends when each of them has stepped, after a pass through the DDP."""

    def __init__(self, model: Model, given: Optimizer | Iterable[Optimizer] | None) -> None:
        self._ids = {id(parameter) for parameter in model.module.parameters()}
        self.given: list[Any] = []
        if given is not None:
            self.given = list(given) if isinstance(given, Iterable) else [given]
        for optimizer in self.given:
            if not is_optimizer(optimizer):
                raise TypeError(
                    "optimizer= takes a torch.optim.Optimizer or several, and no wrapper of one, "
                    f"but has a {type(optimizer).__name__}"
                )
            if not self._own(optimizer):
                raise ValueError(
                    f"the {type(optimizer).__name__} holds none of the model's parameters"
                )
        self._known: dict[Optimizer, set[int]] = {}  # with the ids of the model's parameters
        self._stepped: set[Optimizer] = set()  # in the open step
        self._entered = 0  # the id of the innermost optimizer whose step() is running
        self._has_passed = self._must_search = False

    def report_to(self, listener: Listener) -> None:
        self._listener = weakref.proxy(listener)
        watch_steps(self)
        _watch_skipped_steps()
        for optimizer in self.given:
            self._adopt(optimizer)

    def _own(self, optimizer: Optimizer) -> set[int]:
        return self._ids.intersection(map(id, parameters_of(optimizer)))

    def _adopt(self, optimizer: Optimizer) -> bool:
        """It succeeds those that have had any of its parameters."""
        if optimizer not in self._known and (own := self._own(optimizer)):
            self._keep(lambda other: own.isdisjoint(self._known[other]))
            self._known[optimizer] = own
            _add_hooks(optimizer)
        return optimizer in self._known

    def _keep(self, stays: Callable[[Optimizer], bool]) -> None:
        self._known = {each: own for each, own in self._known.items() if stays(each)}

    def resume(self) -> None:
        """A resumed run needs its optimizers before they have stepped."""
        self._stepped.clear()
        self._has_passed, self._must_search = False, not self.given

    def _search(self) -> None:
        if self._must_search and not self._known:
            for optimizer in _all_optimizers():
                self._adopt(optimizer)
        self._must_search = False

    def known(self) -> list[Optimizer]:
        self._search()
        return list(self._known)

    def note_pass(self) -> None:
        self._has_passed = True
        self._search()

    def before(self, optimizer: Optimizer) -> None:
        if not (self._adopt(optimizer) and self._has_passed):
            return
        if optimizer in self._stepped:
            self._keep(self._stepped.__contains__)  # the others are no longer waited for
            self.end_step()
        self._entered = id(optimizer)
        self._listener.before_update(optimizer)

    def after(self, optimizer: Optimizer) -> None:
        if self._entered != id(optimizer):
            return
        self._entered = 0
        self._stepped.add(optimizer)
        if self._stepped.issuperset(self._known):
            self._has_passed = False
            self.end_step()

    def end_step(self) -> None:
        """Ends the open step, if some optimizer has taken it."""
        if self._stepped:
            self._stepped.clear()
            self._listener.after_step()
