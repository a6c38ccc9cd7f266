"""Stale gradients in a program whose optimizers are known.

A late gradient harms because it was taken at weights that have since moved. So a rank takes it at
the weights that its own gradients in flight lead to, by trial steps on copies. The true weights see
delivered results only, and so stay the same on all ranks.
"""

import copy
import itertools
import math
from collections.abc import Callable
from typing import Any

import torch
from torch.amp.autocast_mode import autocast
from torch.optim import Optimizer

from .._collectives import barrier
from .._errors import StateError
from . import many
from .clipping import Clipping, Measured
from .model import Model, eager, shaped
from .optimizers import Optimizers, parameters_of
from .overrides import around_module
from .shadow import Shadow, is_standard, needs_closure, obstacle
from .swap import Swap
from .sync import Bucket, BucketSync


def check_optimizers(optimizers: Optimizers) -> None:
    for optimizer in optimizers.given:
        if reason := obstacle(optimizer):
            raise ValueError(
                f"{type(optimizer).__name__} cannot look ahead, since {reason}; leave out "
                "optimizer=, or add the option lookahead=off"
            )


class LookAhead:
    def __init__(self, ddp: Any, model: Model, sync: BucketSync, optimizers: Optimizers) -> None:
        self._model, self._sync, self._optimizers = model, sync, optimizers
        self._clipping = Clipping(sync, model.index_by_id)
        # Of all optimizers so far. One such as ZeRO's is succeeded by that which it wraps.
        self._has_obstacle: dict[type, bool] = {}
        self._ahead: list[torch.Tensor] = []  # by index; made when first needed
        self._swap: Swap | None = None
        self._tried_at: int | None = None  # the parameters' version, while the last trial holds
        optimizers.report_to(self)
        if sync.looks_ahead:
            around_module(ddp, eager(self._enter_forward), eager(self._leave_forward))

    def _enter_forward(self) -> bool:
        """Returns whether it has swapped the weights."""
        in_backward = self._swap is not None and self._swap.is_on
        if in_backward or not (torch.is_grad_enabled() and self._model.module.training):
            return False
        if self._tried_at != (version := self._model.version()):
            self._swap, self._tried_at = self._try_steps(), version
        if self._swap is not None:
            self._swap.turn(True)
        return self._swap is not None

    def _leave_forward(self, has_swapped: bool, output: object) -> None:
        if has_swapped and self._swap is not None:
            self._swap.turn(False)
            self._swap.cover_backward(output)

    def end_trial(self) -> None:
        self._tried_at = None
        if self._swap is not None:
            self._swap.turn(False)

    def after_delivery(self, buckets: list[Bucket]) -> None:
        """A rank that has joined has no buckets."""
        if buckets:
            self._optimizers.note_pass()
            self._clipping.note_delivery(buckets)
        self._tried_at = None

    def before_update(self, optimizer: Optimizer) -> None:
        self.end_trial()
        self._model.updates += 1
        self._check(optimizer)
        self._clipping.note_update(optimizer)

    def after_step(self) -> None:
        self._clipping.end_step()

    def _check(self, optimizer: Optimizer) -> None:
        if type(optimizer) not in self._has_obstacle:
            self._has_obstacle[type(optimizer)] = bool(obstacle(optimizer))

    def _for_trials(self) -> list[Optimizer]:
        known = self._optimizers.known()
        for optimizer in known:
            self._check(optimizer)
        if any(self._has_obstacle.values()):
            return []
        return [each for each in known if each in self._optimizers.given or is_standard(each)]

    def _for_real_steps(self) -> list[Optimizer]:
        known = self._optimizers.known()
        unknown = self._has_obstacle.keys() - set(map(type, known))
        is_wrapped = any(self._has_obstacle[kind] for kind in unknown)
        return [] if is_wrapped or any(map(needs_closure, known)) else known

    def _schedule(self, per_step: int) -> list[range]:
        """For each optimizer step before the coming pass's own, the undelivered steps it takes."""
        undelivered = self._sync.undelivered()
        done = self._clipping.passes % per_step
        ends = range(per_step - done, len(undelivered) + 1, per_step)
        return [undelivered[max(end - per_step, 0) : end] for end in ends]

    @torch.no_grad()
    def _try_steps(self) -> Swap | None:
        last, parameters = self._clipping.last, self._model.parameters
        # Until a step has shown how the program scales and clips, a trial could go anywhere.
        if last is None or not (schedule := self._schedule(last.passes)):
            return None
        optimizers = self._for_trials()
        held = {id(p) for each in optimizers for p in parameters_of(each) if p.requires_grad}
        indices = [index for index, parameter in enumerate(parameters) if id(parameter) in held]
        if not indices:
            return None

        # A deep copy keeps together what shares memory, as cuDNN wants of an RNN's weights.
        self._ahead = self._ahead or copy.deepcopy([parameter.data for parameter in parameters])
        many.copy((self._ahead[i], parameters[i]) for i in indices)
        stand_ins = {id(parameters[i]): self._ahead[i] for i in indices}
        shadows = [Shadow(optimizer, stand_ins) for optimizer in optimizers]
        moved: set[int] = set()
        for number, steps in enumerate(schedule):
            adds_to_grad = number == 0 and len(steps) < last.passes
            moved |= self._try_step(shadows, self._estimate(indices, steps, adds_to_grad))
        return Swap([parameters[i] for i in moved], [self._ahead[i] for i in moved])

    def _estimate(
        self, indices: list[int], steps: range, adds_to_grad: bool
    ) -> dict[int, torch.Tensor]:
        parameters, flat = self._model.parameters, self._sync.estimate(steps)
        grads = {i: shaped(flat[i].to(parameters[i].device), parameters[i]) for i in indices}
        if adds_to_grad:
            many.add((grads[i], grad) for i in indices if (grad := parameters[i].grad) is not None)
        return grads

    def _try_step(self, shadows: list[Shadow], grads: dict[int, torch.Tensor]) -> set[int]:
        """Returns the indices of those that have stepped, which an unused parameter does not."""
        lengths = many.norms(grads)
        if not math.isfinite(length := math.hypot(*lengths.values())):
            return set()
        # The noise in one rank's gradient is greater than that in the mean.
        factor = self._clipping.factor(length, math.sqrt(self._sync._engine.size))
        used = {index for index in grads if lengths[index] > 0}
        many.scale((grads[index] for index in used), factor)
        for index in used:
            self._ahead[index].grad = grads[index]
        with autocast(self._ahead[0].device.type, enabled=False):
            for shadow in shadows:
                shadow.step()
        for index in used:
            self._ahead[index].grad = None
        return used

    def check_can_apply(self) -> None:
        if self._sync.undelivered() and not self._for_real_steps():
            raise StateError(
                "no optimizer is known that can apply the stale gradients by a plain step(); "
                "first call drain(), and step yours if that returns True"
            )

    @torch.no_grad()
    def apply(self, drain: Callable[[], bool]) -> None:
        """Steps the optimizers on what is outstanding, and leaves each `.grad` as it was."""
        self._optimizers.end_step()
        optimizers, steps = self._for_real_steps(), len(self._sync.undelivered())
        if not optimizers:  # a peer that has steps outstanding is refusing
            return barrier(self._sync.timeout, engine=self._sync._engine)
        own: list[torch.Tensor] = list(self._model.module.parameters())
        kept = {p: p.grad for p in itertools.chain(own, *map(parameters_of, optimizers))}
        try:
            for parameter in kept:
                parameter.grad = None
            if drain():
                grads = {i: p.grad for i, p in enumerate(own) if p.grad is not None}
                length = math.hypot(*many.norms(grads).values())
                many.scale(grads.values(), self._clipping.factor(length, max(steps, 1)))
                for optimizer in optimizers:
                    optimizer.step()
        finally:
            for parameter, grad in kept.items():
                parameter.grad = grad

    def export(self) -> dict[str, Any]:
        return {} if self._clipping.last is None else {"last step": list(self._clipping.last)}

    def restore(self, notes: dict[str, Any]) -> None:
        self.end_trial()
        self._optimizers.resume()
        self._clipping.start_step()
        self._clipping.last = Measured(*notes["last step"]) if "last step" in notes else None
