"""A step with a codec or staleness, whose result is not simply the mean of its buckets.

DDP relies on that mean in three ways, which this restores:

- It averages accumulated gradients again and again, which changes nothing. Here what `.grad` held
  before is set aside, and only what was added is exchanged.
- It drops the result of a parameter that no rank used, which is zero. Here it may carry a residual
  or a stale step, and is withheld until the parameter's next use.
- It keeps nothing between steps, so the loss scale may change. Here the state follows the scale.
"""

import torch

from .._sync import Step
from . import exact
from .census import Answer, Census
from .history import History
from .model import Model, shaped
from .scaler import Scaler, watch_scalers
from .sync import Bucket, BucketSync

_LEAST_SCALE, _MOST_SCALE = 1e-30, 1e30  # that a sync takes


class Lossy:
    def __init__(
        self, model: Model, sync: BucketSync, census: Census, scaler: Scaler | None
    ) -> None:
        self._model, self._sync, self._census, self._scaler = model, sync, census, scaler
        self.history = History(model.parameters)
        self.withheld: dict[int, torch.Tensor] = {}
        """By index, at a loss scale of 1; the same on all ranks that have delivered the same."""
        self.scale = 1.0
        if scaler is None:
            watch_scalers()

    def follow_scaler(self, *, joined: bool = False) -> None:
        scaler = self._scaler or self.history.scaler
        scale = 1.0 if scaler is None else scaler.get_scale()
        if self._model.may_join:
            # The scaler of a rank that has joined falls behind, and stays so after the join.
            scale = self._census.greatest(0 if joined else scale)
        self.scale = min(max(scale, _LEAST_SCALE), _MOST_SCALE)
        self._sync.follow_scale(self.scale)

    def begin(self, *, joined: bool) -> bool:
        """Returns whether the buckets must wait for end(), which has to change them first."""
        if joined:
            self.history.reset()
        self.follow_scaler(joined=joined)
        return bool(self.history.kept)

    def end(self, buckets: list[Bucket], blanks: list[Bucket], *, held: bool, joined: bool) -> None:
        """Leaves the step's gradients in `buckets`. DDP has left out the tensors of `blanks`."""
        answer = self._ask(blanks, joined)
        divisor = self._sync._engine.size if self._model.counts_joined_ranks else answer.active
        must_average = answer.all_kept and not answer.kept_alike
        aside = [(b, self._kept(b, answer)) for b in buckets] if held or must_average else []
        self.history.reset()
        for bucket, kept in aside if held else []:
            bucket.values.sub_(kept)
            self._sync.hand_over(bucket)

        if was_skipped(self._sync.end_step()) and self._sync.skips:
            self._repair(buckets, divisor, joined)
            return
        self._withhold(buckets + blanks, answer)
        for bucket, kept in aside:
            if must_average:
                exact.mean(self._sync, kept, divisor)
            bucket.values.add_(kept, alpha=1 if must_average else answer.active / divisor)

    def _ask(self, blanks: list[Bucket], joined: bool) -> Answer:
        model, history = self._model, self.history
        used = history.used | (not model.drops_unused)
        used[[bucket.indices[0] for bucket in blanks]] = False
        # With lag=bounded, ranks have had different deliveries, and each keeps its own.
        compares = bool(history.kept) and not self._sync.bounded
        fingerprint = history.fingerprint() if compares else 0
        self._census.start(fingerprint, used if model.drops_unused else used[:0], joined=joined)

        answer = Answer(self._sync._engine.size, False, True, used)
        if compares or model.may_join or not used.all():
            answer = self._census.answer()
        if self._sync.bounded:
            answer = answer._replace(all_kept=True)
        return answer if model.drops_unused else answer._replace(used=used)

    def _kept(self, bucket: Bucket, answer: Answer) -> torch.Tensor:
        """The part of a bucket that is set aside. If some rank has kept nothing, all travels."""
        aside = torch.zeros_like(bucket.values)
        for index, place in self._sync.places(Bucket(aside, bucket.indices)):
            kept = self.history.kept.pop(index, None)
            if kept is not None and (answer.all_kept or not answer.used[index]):
                shaped(place, self._model.parameters[index]).copy_(kept)
        return aside

    def _withhold(self, buckets: list[Bucket], answer: Answer) -> None:
        if not self.withheld and answer.used.all():
            return
        for bucket in buckets:
            for index, result in self._sync.places(bucket):
                if answer.used[index]:
                    self.release(index, result)
                elif result.any():
                    wide = result.to(torch.promote_types(result.dtype, torch.float32)) / self.scale
                    self.release(index, wide, scale=1)
                    self.withheld[index] = wide
                    result.zero_()

    def release(self, index: int, result: torch.Tensor, scale: float | None = None) -> None:
        """Adds to `result` what has been withheld."""
        if index in self.withheld:
            result += self.withheld.pop(index).to(result.device) * (scale or self.scale)

    def _repair(self, buckets: list[Bucket], divisor: int, joined: bool) -> None:
        """After a step that a NaN or an infinity has undone: gives DDP's gradients, if it can."""
        model, sync = self._model, self._sync
        if model.grads_are_buckets or sync.staleness > 0 or not sync.averages:
            # This rank's own gradients are gone. All are spoiled, so that every optimizer skips.
            for bucket in buckets:
                bucket.values.fill_(float("nan"))
            return
        for bucket in buckets:
            bucket.values.zero_()
            for index, place in sync.places(bucket):
                if not joined and (own := model.parameters[index].grad) is not None:
                    shaped(place, model.parameters[index]).copy_(own)
            exact.mean(sync, bucket.values, divisor)


def was_skipped(steps: list[Step]) -> bool:
    return bool(steps) and all(step.nonfinite for step in steps)
