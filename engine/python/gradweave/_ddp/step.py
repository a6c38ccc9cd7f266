"""The way of a backward pass's gradients through the sync.

DDP calls the hook for each bucket, and reads no result before the last call has returned. So each
call hands its bucket over, and the wait comes at the end of the pass, just before DDP's own.
"""

import itertools
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import torch
from torch.futures import Future
from torch.nn import Parameter

from .._errors import StateError
from . import exact
from .lossy import Lossy
from .model import Model, eager, flat_like, is_in_this_pass, shaped
from .passes import after_backward
from .sync import Bucket, BucketSync

# Attaching is collective, so ranks have their common models in the same order.
_turns = itertools.count()


@dataclass
class _Step:
    joined: bool
    weight: int
    holds: bool
    """Its buckets are handed over only at its end."""
    arrived: set[int] = field(default_factory=set)
    dense: list[Bucket] = field(default_factory=list)
    results: list[tuple[Future[torch.Tensor], torch.Tensor]] = field(default_factory=list)
    copied: list[tuple[Parameter, torch.Tensor]] = field(default_factory=list)
    """With the Python reducer, the parameter and the gradient that each of the results is for."""


class Steps:
    def __init__(self, model: Model, sync: BucketSync) -> None:
        self._model, self._sync, self._turn = model, sync, next(_turns)
        self.lossy: Lossy | None = None
        self.on_delivery: Callable[[list[Bucket]], None] | None = None
        self._open: _Step | None = None
        self._awaited: set[int] = set()
        self._end_of = eager(Steps._end)

    def take_bucket(
        self, values: torch.Tensor, parameters: list[torch.Tensor], *, joined: bool
    ) -> Future[torch.Tensor]:
        """The future has the mean of `values` by the end of the backward pass."""
        step = self._open or self._begin(joined)
        if not step.arrived.isdisjoint(map(id, parameters)):
            raise StateError(
                "an earlier backward pass was cut short; wrap model.module in a new "
                "DistributedDataParallel, and attach to that"
            )
        step.arrived.update(map(id, parameters))
        if not values.is_sparse:
            step.dense.append(Bucket(values.detach(), self._model.indices(parameters)))
            if not step.holds:
                self._sync.hand_over(step.dense[-1])

        future: Future[torch.Tensor] = Future(devices=[values.device] if values.is_cuda else None)
        step.results.append((future, values))
        # The first pass of a static graph numbers all its buckets 0, so is_last() cannot tell.
        if len(step.arrived) < len(self._model.reduced):
            return future
        if self._model.waits_for_callbacks and not joined:
            # A peer may need the rest of this pass to finish its own.
            after_backward(partial(self._end_of, self), self._turn)
        else:
            self._end()
        return future

    def take_gradient(self, parameter: Parameter) -> None:
        """For torch.compile's Python reducer, which has no buckets."""
        if not self._model.synchronizes:
            return
        if self._open is not None and id(parameter) in self._open.arrived:
            self._end()  # a reentrant pass has come to the parameter again
        if self._open is None:
            # Compiled autograd runs no callback at the end of a pass.
            self._awaited = {id(p) for p in self._model.reduced if is_in_this_pass(p)}

        if parameter.grad is not None:
            self._take_copy(parameter, parameter.grad)
        self._awaited.discard(id(parameter))
        if not self._awaited:
            self._end()

    def _take_copy(self, parameter: Parameter, gradient: torch.Tensor) -> None:
        values = gradient if gradient.is_sparse else flat_like(parameter)
        if not gradient.is_sparse:
            shaped(values, parameter).copy_(gradient.detach())
        (self._open or self._begin(False)).copied.append((parameter, gradient))
        self.take_bucket(values, [parameter], joined=False)

    def _begin(self, joined: bool) -> _Step:
        model, sync = self._model, self._sync
        model.check_group()
        sync.follow_timeout(model)
        holds = self.lossy is not None and self.lossy.begin(joined=joined)
        weight = int(not joined or model.counts_joined_ranks)
        sync.set_weight(weight)
        if model.skips_buckets and not joined:
            after_backward(partial(self._end_of, self), self._turn)
        self._open = _Step(joined, weight, holds)
        return self._open

    @torch.no_grad()
    def _end(self) -> None:
        step, self._open = self._open, None
        if step is None:
            return
        blanks = []
        if len(step.arrived) < len(self._model.reduced):
            missing = [p for p in self._model.parameters if id(p) not in step.arrived]
            blanks = [self._sync.blank(index) for index in self._model.indices(missing)]

        if self.lossy is None:
            for blank in blanks:
                self._sync.hand_over(blank)
            self._sync.end_step()
        else:
            self.lossy.end(step.dense, blanks, held=step.holds, joined=step.joined)
        if self.on_delivery is not None:
            self.on_delivery([] if step.joined else step.dense)
        for future, values in step.results:
            is_sparse = values.is_sparse
            future.set_result(
                exact.sparse_mean(self._sync, values, step.weight) if is_sparse else values
            )
        # Not in the futures' callbacks, which on a GPU get streams that nothing waits for.
        for (parameter, gradient), (future, _) in zip(step.copied, step.results, strict=False):
            result = future.wait()
            gradient.copy_(result if result.is_sparse else shaped(result, parameter))
