"""A sync whose tensors lie wherever DDP has its buckets in the current step."""

import contextlib
import json
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from .._arguments import follow_stream, option, pointer, text
from .._engine import Engine
from .._errors import Error, StateError
from .._layout import order_of, shape_option
from .._native import ffi, lib
from .._parts import allgather
from .._sync import Step
from .model import Model, flat_like, shaped
from .movable import MovableSync, staged, working_device


@dataclass(slots=True)
class Bucket:
    """The gradients of some parameters, end to end in `values`."""

    values: torch.Tensor
    indices: list[int]


def exchanges_weights(options: str) -> bool:
    return (option(options, "exchange") or (option(options, "period") and "weights")) == "weights"


def looks_ahead(options: str) -> bool:
    is_stale = option(options, "staleness") not in ("", "0") and not exchanges_weights(options)
    return is_stale and option(options, "lookahead") != "off"


def _is_exact(options: str) -> bool:
    """Whether a step's result is the reduction of that step's inputs, and leaves no state."""
    plain = {"codec": "none", "momentum": "0", "staleness": "0", "nonfinite": "propagate"}
    return all(option(options, key) in ("", value) for key, value in plain.items())


class BucketSync(MovableSync):
    """It holds a bucket only from hand_over() until the step ends, and never the model."""

    def __init__(
        self, model: Model, options: str, overrides: Mapping[str, str], engine: Engine
    ) -> None:
        with engine._checking():
            overrides = {model.tensor_name(name): own for name, own in overrides.items()}
            each = ["op=mean " + options + " " + own for own in ["", *overrides.values()]]
            if option(options, "scatter") == "on":
                raise ValueError("DDP needs whole gradients, so it cannot take scatter=on")
            self.averages = all(option(own, "op") in ("", "mean") for own in each)
            first = model.parameters[0].device if model.parameters else torch.device("cpu")
            self.device = working_device(first)
            for name, parameter in zip(model.names, model.parameters, strict=True):
                parts = 1 + parameter.is_complex()
                shape = shape_option(parameter.shape, order_of(parameter), parts)
                overrides[name] = shape + overrides.get(name, "")
            # Stand-ins, whose pages are never touched. A gap after each lets it move by itself.
            tensors = {
                name: flat_like(parameter, self.device, spare=1)[:-1]
                for name, parameter in zip(model.names, model.parameters, strict=True)
            }
        self.exact = self.averages and all(map(_is_exact, each))
        self.looks_ahead = looks_ahead(options)
        self.period = int(option(options, "period") or 1)
        self.staleness = int(option(options, "staleness") or 0)
        self.bounded = self.staleness > 0 and option(options, "lag") == "bounded"
        self._sizes = [tensor.numel() for tensor in tensors.values()]
        self._dtypes = [tensor.dtype for tensor in tensors.values()]
        self._handed: list[tuple[Bucket, torch.Tensor]] = []
        self.closers: list[Callable[[], None]] = []
        """Of what ends with the sync, also when its engine closes it."""
        self._choose_timeout(engine, options, model)

        if has_weights := exchanges_weights(options):
            defaults = "exchange=weights"
            for values, parameter in zip(tensors.values(), model.parameters, strict=True):
                shaped(values, parameter).copy_(parameter.detach())  # the commit takes its anchor
        else:
            # Without state that a NaN could spoil, it is delivered as DDP delivers it.
            defaults = "nonfinite=skip " * (not self.exact) + "lookahead=on" * self.looks_ahead
        options = f"op=mean {defaults} {self.timeout} {options}"
        self.skips = option(options, "nonfinite") == "skip"
        super().__init__(tensors, options, overrides=overrides, engine=engine)
        for index, parameter in enumerate(model.parameters):
            self._set_order(index, order_of(parameter))
        self._arrays["buckets"] = self._handed
        has_own_steps = self.bounded or self.looks_ahead or has_weights
        self.differs_by_rank = has_own_steps or self.counters()["state_bytes"] > 0

    def _counter(self, counter: int) -> int:
        value = ffi.new("uint64_t *")
        self._call(lib.gw_sync_counter, counter, value)
        return int(value[0])

    @property
    def steps(self) -> int:
        return self._counter(lib.GW_SYNC_STEPS)

    def undelivered(self) -> range:
        return range(self.steps - self._counter(lib.GW_SYNC_LAG), self.steps)

    def set_notes(self, notes: Mapping[str, Any]) -> None:
        """Sets the hook's own state for the checkpoints from now on."""
        self._call(lib.gw_sync_set_note, json.dumps({"hook": notes}).encode() if notes else b"")

    def notes(self) -> dict[str, Any]:
        """Of the last load; empty if no hook has written that checkpoint."""
        note = ffi.new("const char **")
        self._call(lib.gw_sync_note, note)
        found = ffi.string(note[0])
        return json.loads(found)["hook"] if found.startswith(b'{"hook": {') else {}

    def places(self, bucket: Bucket) -> list[tuple[int, torch.Tensor]]:
        """Each tensor's index, and its part of the bucket."""
        parts = bucket.values.split([self._sizes[index] for index in bucket.indices])
        return list(zip(bucket.indices, parts, strict=True))

    def blank(self, index: int) -> Bucket:
        zeros = torch.zeros(self._sizes[index], dtype=self._dtypes[index], device=self.device)
        return Bucket(zeros, [index])

    def _move_to(self, bucket: Bucket) -> None:
        values, indices = bucket.values, bucket.indices
        size = sum(map(self._sizes.__getitem__, indices))
        if values.numel() != size or set(map(self._dtypes.__getitem__, indices)) - {values.dtype}:
            raise StateError(
                f"the bucket of {list(self._indices)[indices[0]]!r} has changed its size or type; "
                "convert the model before DistributedDataParallel wraps it"
            )
        stage = staged(values, self.device)
        self._handed.append((bucket, stage))
        self._call(lib.gw_sync_move, indices, len(indices), pointer(stage))

    def _give_back(self) -> None:
        for bucket, stage in self._handed:
            if stage is not bucket.values:
                bucket.values.copy_(stage, non_blocking=True)
        self._handed.clear()

    def hand_over(self, bucket: Bucket) -> None:
        self._move_to(bucket)
        self._mark(bucket.indices)

    def end_step(self) -> list[Step]:
        steps = self.wait()
        self._give_back()
        return steps

    @contextlib.contextmanager
    def lending(self, buckets: list[Bucket]) -> Iterator[None]:
        """For calls that use all tensors, which `buckets` must have."""
        try:
            for bucket in buckets:
                self._move_to(bucket)
            follow_stream(self._gpu)
            yield
        finally:
            if not self._engine._has_failed():  # or the transport may still hold them
                self._give_back()

    def estimate(self, steps: range) -> dict[int, torch.Tensor]:
        """By index, this rank's estimate of the sum of some undelivered steps."""
        total: list[Bucket] = []
        for step in steps:
            buckets = [self._room_for(dtype) for dtype in dict.fromkeys(self._dtypes)]
            with self.lending(buckets):
                self.in_flight(step)
            for bucket, earlier in zip(buckets, total, strict=False):
                bucket.values.add_(earlier.values)
            total = buckets
        return dict(place for bucket in total for place in self.places(bucket))

    def _room_for(self, dtype: torch.dtype) -> Bucket:
        indices = [index for index, own in enumerate(self._dtypes) if own == dtype]
        size = sum(self._sizes[index] for index in indices)
        return Bucket(torch.empty(size, dtype=dtype, device=self.device), indices)

    def export_state(self) -> torch.Tensor:
        has_stale_steps = self._engine.size > 1 and self.staleness > 0 and self.undelivered()
        mpi = lib.gw_py_mpi_state()
        if has_stale_steps and mpi.running and not mpi.thread_multiple:
            raise StateError(
                "state_dict() would wait for stale steps, which a peer outside gradweave advances "
                "only at MPI_THREAD_MULTIPLE; start MPI at that level, or on all ranks call "
                "drain() first or save() instead"
            )
        return super().export_state()

    def _complete_steps(self) -> None:
        """Collective. Fills the steps that any rank has begun with zeros, and ends them."""
        begun = np.array(self.counters()["steps"] + bool(self._handed))
        # Unlike the gather, a call on the sync also reaches a peer that waits for a step.
        with contextlib.suppress(Error):
            self._call_in_turn(lib.gw_sync_residual_reset, text(next(iter(self._indices), "")))
        most = allgather(begun, self.timeout, engine=self._engine).max()
        while self.counters()["steps"] < most:
            handed = {index for bucket, _ in self._handed for index in bucket.indices}
            for index in sorted(set(self._indices.values()) - handed):
                self.hand_over(self.blank(index))
            self.end_step()

    def close(self) -> None:
        while self.closers:
            self.closers.pop()()
        # Destroyed at different points of a step, a sync would take its engine with it.
        with contextlib.suppress(Error):
            self._complete_steps()
        with contextlib.suppress(Error):
            super().close()
