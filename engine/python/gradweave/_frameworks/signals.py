"""A signal finds each rank at a point of its own, where no save could have all ranks' state."""

import signal
import threading
from collections.abc import Iterable
from typing import Any

import torch
import torch.distributed as dist


def on_any_rank(flags: Iterable[bool], device: torch.device) -> list[bool]:
    values = torch.tensor(list(flags), dtype=torch.int32, device=device)
    dist.all_reduce(values, dist.ReduceOp.MAX)
    return list(map(bool, values.tolist()))


class HeldSignals:
    """Keeps signals from their Python handlers, until all ranks run those together."""

    def __init__(self, numbers: Iterable[int], device: torch.device) -> None:
        self._device = device
        self._pending = dict.fromkeys(numbers, False)
        self._handlers: dict[int, Any] = {}
        for number in self._pending:
            is_main = threading.current_thread() is threading.main_thread()
            if is_main and callable(signal.getsignal(number)):
                self._handlers[number] = signal.signal(number, self._hold)

    def _hold(self, number: int, _frame: object) -> None:
        self._pending[number] = True

    def deliver(self, *, is_last: bool = False) -> bool:
        """Collective. Runs the handlers of the signals that any rank has had. True for SIGTERM.

        Ranks may call it different numbers of times, if each ends with `is_last`.
        """
        while True:
            goes_on, *flags = on_any_rank([not is_last, *self._pending.values()], self._device)
            numbers = [number for number, flag in zip(self._pending, flags, strict=True) if flag]
            for number in numbers:
                if number in self._handlers:
                    self._handlers[number](number, None)
                self._pending[number] = False  # only now, as this rank's own may have come late
            if signal.SIGTERM in numbers or not (is_last and goes_on):
                return signal.SIGTERM in numbers

    def close(self) -> None:
        while self._handlers:
            signal.signal(*self._handlers.popitem())
