"""Replaces a method of one object, and of none of its copies."""

import weakref
from collections.abc import Callable
from typing import Any


class _Override:
    def __init__(self, owner: object, name: str, function: Callable[..., Any]) -> None:
        self._owner, self._name, self._function = weakref.ref(owner), name, function

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._function(self._owner(), *args, **kwargs)

    def __reduce__(self) -> tuple[Any, ...]:
        # The owner's copy has no attributes yet, so this finds its class's method.
        return getattr, (self._owner(), self._name)


def override(owner: object, name: str, function: Callable[..., Any]) -> None:
    """`function` takes the owner first. Unlike a module's hook, it is in no pickle or deep copy."""
    vars(owner)[name] = _Override(owner, name, function)
