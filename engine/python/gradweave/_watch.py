"""Notices when a program has gone on to other memory than that which its sync exchanges.

The sync would then exchange stale values, each rank would train on its own gradients, and nothing
else would tell.
"""

import contextlib
import functools
import gc
import itertools
import sys
import weakref
from collections.abc import Mapping
from typing import Any

import numpy as np

from ._arguments import Array, address
from ._errors import StateError
from ._layout import Operand, span

_IN_PLACE = "write into the array in place, as with `array[...] = values`, or make a new Sync"
_REMEDIES = {
    "grad": "was a parameter's .grad, which has been dropped or replaced; call "
    "zero_grad(set_to_none=False), or use gradweave.torch.attach()",
    "data": f"was a parameter's data, which has been given other memory; {_IN_PLACE}",
}


def _place(parameter: Any, attribute: str) -> int:
    """The address of its "grad" or "data"; 0 if that has no dense memory."""
    tensor = parameter.grad if attribute == "grad" else parameter
    dense = tensor is not None and tensor.layout == sys.modules["torch"].strided
    return address(tensor) if dense else 0


class Watch:
    """One tensor of a sync. `given` holds the caller's mapping, and is shared by its watches."""

    def __init__(self, operand: Operand, name: str, given: list[Mapping[str, Array]]) -> None:
        self.operand, self._name = operand, name
        self._given = given if isinstance(given[0], dict) else [{}]
        # Parameters that use the tensor's memory, by their id and attribute, with its address.
        self.parameters: dict[tuple[int, str], tuple[weakref.ref[Any], int]] = {}
        self._base: Any = getattr(operand.array, "_base", None)  # of a tensor that is a view
        self._base_address = 0 if self._base is None else address(self._base)
        self._was_named = self._marked = False

    def start(self) -> None:
        """Once no local variable of the package refers to the array."""
        self._was_named = isinstance(self.operand.array, np.ndarray) and self._is_named()

    def _is_listed(self) -> bool:
        return self._given[0].get(self._name) is self.operand.array

    def _is_named(self) -> bool:
        """Whether anything refers to the array but the sync and the caller's mapping."""
        known = self.operand.references() + self._is_listed()
        return sys.getrefcount(self.operand.array) - 1 > known

    def _has_successor(self) -> bool:
        """Whether the caller's mapping now lists an array in other memory."""
        listed = self._given[0].get(self._name)
        if not isinstance(listed, type(self.operand.array)):
            return False
        (start, end), (own_start, own_end) = span(listed), span(self.operand.array)
        return end <= own_start or own_end <= start

    def _is_abandoned(self) -> bool:
        """Whether the program has put another array in its place, and can no longer reach it."""
        if self._is_listed():
            if not self._was_named or sys.getrefcount(self._given[0]) > 2:
                return False
        elif not self._has_successor():
            return False
        if self._is_named() or self.parameters or self._base is not None:
            return False
        array = self.operand.array
        if getattr(array, "base", None) is None:
            return True
        owns = isinstance(array.base, np.ndarray) and array.base.flags.owndata
        return owns and sys.getrefcount(array.base) == 2

    def _refuse(self, reason: str) -> Exception:
        return StateError(f"{self.operand.what} {reason}")

    def _check_holders(self) -> None:
        for (_, attribute), (reference, place) in list(self.parameters.items()):
            parameter = reference()
            if parameter is not None and _place(parameter, attribute) != place:
                raise self._refuse(_REMEDIES[attribute])
        if self._base is not None and address(self._base) != self._base_address:
            raise self._refuse(
                f"is a view of a tensor that has been given other memory; {_IN_PLACE}"
            )

    def check_before_mark(self) -> None:
        self.operand.check_memory()
        if self.operand.has_moved():
            raise self._refuse(f"has been given other memory; {_IN_PLACE}")
        self._check_holders()
        if self._is_abandoned():
            raise self._refuse(f"has been replaced by another array; {_IN_PLACE}")

    def refresh(self) -> None:
        if not self._marked:  # The library refuses a second mark, and still has the first's values.
            self.operand.copy_in()

    def mark(self) -> None:
        self.refresh()
        self._marked = True

    def deliver(self) -> None:
        self._marked = False
        self.operand.deliver()

    def check_after_delivery(self) -> None:
        self.operand.check_target()
        self._check_holders()


def _tensors(torch: Any) -> list[Any]:
    """Weak references to all tensors, since none knows whose gradient it is."""
    objects: list[Any] = []
    is_tensor_type = functools.partial(type.__subclasscheck__, torch.Tensor)
    fill = map(objects.extend, map(gc.get_objects, [None]))
    pick = itertools.compress(objects, map(is_tensor_type, map(type, objects)))
    clear = map(list.clear, [objects])
    # All three run without a switch of threads: a tuple() fails if its half-built result is held.
    return list(itertools.chain(fill, map(weakref.ref, pick), clear))[1:-1]


def find_parameters(watches: list[Watch]) -> None:
    """Tells each watch of the parameters whose gradient or data shares its tensor's memory."""
    torch = sys.modules.get("torch")
    if torch is None or not watches:
        return
    starts, ends = np.array([span(watch.operand.array) for watch in watches], np.uint64).T
    for reference in _tensors(torch):
        parameter = reference()
        for attribute in _REMEDIES:
            # Tensors of other libraries' classes may have no memory, and may raise anything.
            with contextlib.suppress(Exception):
                if parameter is None or not (parameter.requires_grad and parameter.is_leaf):
                    break
                if place := _place(parameter, attribute):
                    start, end = np.array(span(getattr(parameter, attribute)), np.uint64)
                    for index in np.flatnonzero((starts < end) & (start < ends)):
                        key = id(parameter), attribute
                        watches[index].parameters.setdefault(key, (reference, place))
