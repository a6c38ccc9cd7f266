"""Local steps: DDP exchanges no gradients, and the sync exchanges the weights once in a period."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch.optim import Optimizer

from .._collectives import allreduce, forget
from .._errors import StateError
from .joining import Follower, announce
from .model import Model, eager, flat_like, flat_view, shaped
from .optimizers import Optimizers
from .overrides import before_load, leave_out_ddp
from .sync import Bucket, BucketSync


def check_optimizer(optimizer: Optimizer) -> None:
    if type(optimizer).__module__.startswith("torch.distributed."):
        raise ValueError(
            f"{type(optimizer).__name__} exchanges weights by itself, so it cannot take local "
            "steps; use a plain optimizer, or leave out period"
        )


def _fingerprint(model: Model) -> int:
    """From sums of the weights' bits, which a GPU forms by itself."""
    integers = {2: torch.int16, 4: torch.int32, 8: torch.int64}
    # The module's present ones, since load_state_dict(assign=True) replaces those that DDP has.
    trained = [p for p in model.module.parameters() if p.requires_grad] or model.parameters
    reals = [torch.view_as_real(p.data) if p.is_complex() else p.data for p in trained]
    sums = [real.view(integers[real.element_size()]).sum().to(model.device) for real in reals]
    return hash(tuple(torch.stack(sums).tolist()))


class _Drift:
    """Notices updates that no known optimizer makes, after which no exchange would ever come."""

    def __init__(self, model: Model) -> None:
        self._model, self._changes = model, 0
        self._last: int | None = None

    def before_forward(self) -> None:
        # One change may be a late initialization.
        self._changes += self._last not in (None, _fingerprint(self._model))
        if self._changes > 1:
            raise StateError(
                "period has nothing to apply it to: the weights change, but not by the step() of a "
                "torch.optim.Optimizer that holds them, so the ranks would drift apart"
            )

    def after_forward(self) -> None:
        self._last = _fingerprint(self._model)  # a layer may change its own weights


class LocalSteps:
    def __init__(self, ddp: Any, model: Model, sync: BucketSync, optimizers: Optimizers) -> None:
        self._model, self._sync, self._optimizers = model, sync, optimizers
        self._owed = 0  # optimizer steps that the sync has yet to count; see joining.py
        self._drift: _Drift | None = _Drift(model)  # until an optimizer has stepped
        self._anchored: int | None = _fingerprint(model)  # likewise: the weights of the commit
        self._loads, self._before_loads = 0, 0  # since the last step
        self._has_resumed = False  # likewise
        self._knows_schedule = True  # a loaded exchange may be due at any step
        optimizers.report_to(self)
        leave_out_ddp(
            ddp,
            eager(self._before_forward),
            eager(self._after_forward),
            functools.partial(Follower, model, self),
        )
        before_load(model.module, self._before_load)

    # The anchor

    def _before_load(self) -> None:
        if self._loads == 0:
            self._before_loads = _fingerprint(self._model)
        self._loads += 1

    def follow_weights(self) -> None:
        """Collective. Weights that the program has set become the anchor: they are no progress."""
        loads, anchored, has_resumed = self._loads, self._anchored, self._has_resumed
        self._loads, self._anchored, self._has_resumed = 0, None, False
        if has_resumed:
            return
        if anchored is not None:
            were_set = self._on_any_rank(_fingerprint(self._model) != anchored)
        else:
            # One rank alone may load other weights to evaluate them, and then its own again.
            were_set = loads == 1 or (loads > 1 and _fingerprint(self._model) != self._before_loads)
        if were_set:
            with self.lending():
                self._sync.set_anchor()

    @contextlib.contextmanager
    def keeping_weights(self) -> Iterator[None]:
        """Around a load of a synchronized state. If that has other weights, these are set anew."""
        kept = [(p.data, p.data.to("cpu", copy=True)) for p in self._model.parameters]
        yield
        if not all(torch.equal(weights.cpu(), copy) for weights, copy in kept):
            for weights, copy in kept:
                weights.copy_(copy)
            self._has_resumed, self._anchored = False, -1

    def _on_any_rank(self, holds: bool) -> bool:
        name, engine = f"hook {self._sync._number}: weights were set", self._sync._engine
        most = allreduce(name, np.array(holds), f"op=max {self._sync.timeout}", engine=engine)
        forget(name, engine=engine)
        return bool(most)

    # Steps

    def _before_forward(self) -> None:
        if self._model.may_join:
            announce(self._model, self)
        if torch.is_grad_enabled():
            self._optimizers.note_pass()
            if self._drift is not None:
                self._drift.before_forward()

    def _after_forward(self) -> None:
        if self._drift is not None and torch.is_grad_enabled():
            self._drift.after_forward()

    def before_update(self, optimizer: Optimizer) -> None:
        check_optimizer(optimizer)
        self._drift = None
        self.follow_weights()

    def after_step(self) -> None:
        self._owed += 1
        if not self._model.may_join:
            self.catch_up()

    @property
    def steps(self) -> int:
        return self._sync.steps + self._owed

    def catch_up(self, steps: int = 0) -> None:
        """Has the sync count this rank's steps, and then idle ones, up to `steps` in all."""
        while self._owed > 0:
            self._owed -= 1
            self._count(1)
        while self._sync.steps < steps:
            self._count(int(self._model.counts_joined_ranks))

    def _count(self, weight: int) -> None:
        sync = self._sync
        sync.follow_timeout(self._model)
        sync.set_weight(weight)
        is_idle = self._knows_schedule and len(sync.undelivered()) + 1 < sync.period
        with contextlib.nullcontext() if is_idle else self.lending():
            sync._mark(list(range(len(self._model.parameters))))
            self._knows_schedule |= bool(sync.wait())

    @contextlib.contextmanager
    def lending(self) -> Iterator[None]:
        """For the sync's calls that read or write the weights."""
        parameters = self._model.parameters
        views = [flat_view(parameter) for parameter in parameters]
        flat = [flat_like(p) if v is None else v for p, v in zip(parameters, views, strict=True)]
        gapped = [
            (parameter.data, shaped(values, parameter))
            for parameter, view, values in zip(parameters, views, flat, strict=True)
            if view is None
        ]
        for weights, copy in gapped:
            copy.copy_(weights)
        with self._sync.lending([Bucket(values, [index]) for index, values in enumerate(flat)]):
            yield
        for weights, copy in gapped:
            weights.copy_(copy)

    def settle(self) -> None:
        """Collective. Leaves nothing that only this object knows of."""
        self.follow_weights()
        self.catch_up()

    def drain(self) -> None:
        self._optimizers.end_step()
        self.settle()
        with self.lending():
            self._sync.drain()

    def export(self) -> dict[str, Any]:
        return {"uncounted steps": self._owed} if self._owed else {}

    def restore(self, notes: dict[str, Any]) -> None:
        self._optimizers.resume()
        self._owed, self._knows_schedule = notes.get("uncounted steps", 0), False
        # The anchor is the loaded one, whether the weights are loaded before it or after.
        self._has_resumed = self.steps > 0
        self._anchored = None if self._has_resumed else -1
