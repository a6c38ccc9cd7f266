"""The order of the units' steps in a backward pass, which is the same on all ranks."""

from collections import deque

import torch

from .._ddp.scaler import ScaleFinder, Scaler
from .model import Gradients, Group
from .ranks import Ranks
from .unit import Unit


class Passes:
    """A pass here ends when FSDP promises the gradients, which may be after several of autograd."""

    def __init__(self, ranks: Ranks, scaler: Scaler | None, hook: object) -> None:
        self._ranks = ranks
        self._hook = hook  # the model holds this, and so the hook lives as long
        self._scales = ScaleFinder(scaler)
        self.units: dict[Group, Unit] = {}
        self.steps = self.nonfinite_steps = 0
        self._in_flight: deque[Unit] = deque()
        self._begin()

    def _begin(self) -> None:
        self._has_stepped, self._is_finite = False, True
        self._owing: dict[Unit, None] = {}  # of those that have taken a step, in order
        self._scale: float | None = None

    def _loss_scale(self) -> float:
        if self._scale is None:
            self._scale = self._scales.of_step() or 1
        return self._scale

    @torch.no_grad()
    def _finish_oldest(self, *, delivers: bool = True) -> None:
        self._is_finite &= self._in_flight.popleft().finish(delivers=delivers)

    def enter_pass(self) -> None:
        self._scales.note_pass()

    @torch.no_grad()
    def take(self, group: Group, gradients: Gradients) -> None:
        unit = self.units[group]
        while unit in self._in_flight:
            self._finish_oldest()
        unit.start(gradients, self._loss_scale)
        gradients.values.clear()  # whole ones must not last through the wait below
        self._in_flight.append(unit)
        self._has_stepped = True
        if unit.owes:
            self._owing[unit] = None
        while len(self._in_flight) > group.most_in_flight:
            self._finish_oldest()

    def finish_steps(self) -> None:
        while self._in_flight:
            self._finish_oldest()

    def end_pass(self) -> None:
        if not self._has_stepped:
            return
        self.finish_steps()
        if self._owing:
            # The optimizer skips the whole step, also for the units and shards that are finite.
            self._is_finite = self._ranks.all(self._is_finite)
        self.steps += 1
        self.nonfinite_steps += not self._is_finite
        self._end(undoes=not self._is_finite)

    def abandon_pass(self) -> None:
        """After an exception, for which FSDP discards the gradients."""
        while self._in_flight:
            self._finish_oldest(delivers=False)
        self._end(undoes=True)

    def _end(self, *, undoes: bool) -> None:
        owing = self._owing
        self._begin()
        for unit in owing if undoes else ():
            unit.undo()
