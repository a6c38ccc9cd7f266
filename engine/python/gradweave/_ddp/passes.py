"""What lasts as long as the current backward pass, and what runs at its end."""

import threading
import weakref
from collections.abc import Callable
from typing import Any

import torch

from .._errors import StateError
from .._native import lib

_endings: "weakref.WeakSet[_Ending]" = weakref.WeakSet()


def uses_threads() -> bool:
    """Whether autograd runs a GPU's passes, and so the hook, on a thread of its own."""
    return getattr(torch.autograd, "is_multithreading_enabled", lambda: True)()


def check_thread_level(parameters: list[torch.nn.Parameter]) -> None:
    on_gpu = any(parameter.is_cuda for parameter in parameters)
    mpi = lib.gw_py_mpi_state()
    if on_gpu and mpi.running and not mpi.thread_serialized:
        raise StateError(
            "on a GPU, autograd calls the hook from a thread that may not use this MPI; start MPI "
            "at MPI_THREAD_MULTIPLE, or first call torch.autograd.set_multithreading_enabled(False)"
        )


def _queue(callback: Callable[[], None]) -> None:
    """Autograd calls it after the pass, unless that fails or is compiled. It always drops it."""
    engine: Any = torch.autograd.Variable._execution_engine
    engine.queue_callback(callback)


class Mark:
    """Tells whether the pass in which it was made is still running."""

    def __init__(self) -> None:
        def end() -> None:
            self._has_ended = True

        self._has_ended, self._end = False, weakref.ref(end)
        _queue(end)

    def is_running(self) -> bool:
        return not self._has_ended and self._end() is not None


def when_over(callback: Callable[[], None]) -> None:
    """Calls it once when the current pass is over, also if that fails or is compiled."""

    def end() -> None:
        once()

    once = weakref.finalize(end, callback)
    _queue(end)


class _Ending:
    def __init__(self, callback: Callable[[], None], turn: int) -> None:
        self.callback, self.turn, self.thread = callback, turn, threading.get_ident()

    def __call__(self) -> None:
        due = [ending for ending in list(_endings) if ending.thread == self.thread]
        _endings.difference_update(due)
        for ending in sorted(due, key=lambda ending: ending.turn):
            ending.callback()


def after_backward(callback: Callable[[], None], turn: int) -> None:
    """Runs `callback` when the pass has computed all its gradients.

    Callbacks may wait for peers whose passes have another order, so they run in that of `turn`.
    """
    ending = _Ending(callback, turn)
    _endings.add(ending)
    _queue(ending)
