"""A step with a codec or staleness, whose result is not simply the mean of its buckets.

DDP relies on that mean in three ways, which this restores:

- It averages accumulated gradients again and again, which changes nothing. Here what `.grad` held
  before is set aside, and only what was added is exchanged.
- It drops the result of a parameter that no rank used, which is zero. Here it may carry a residual
  or a stale step, and is deferred until the parameter's next use.
- It keeps nothing between steps, so the loss scale may change. Here the state follows the scale.
"""

import torch

from . import exact, many
from .deferred import Deferred
from .discards import Discards
from .history import History
from .metadata import Metadata, Summary
from .model import Model, shaped
from .scaler import ScaleFinder, Scaler
from .sync import Bucket, BucketSync


class Lossy:
    def __init__(
        self, model: Model, sync: BucketSync, deferred: Deferred, scaler: Scaler | None
    ) -> None:
        self._model, self._sync, self._deferred = model, sync, deferred
        self._metadata = Metadata(sync, len(model.parameters) if model.drops_unused else 0)
        self._scales = ScaleFinder(scaler)
        self._history = History(model.parameters, self._scales)
        sync.closers += self._metadata.close, self._history.stop  # neither holds the model
        self._discards = Discards(model)
        self._own_scale: float | None = None  # of the open step, if this rank can tell

    def follow_scaler(self) -> None:
        """Collective, between steps. Without a known scaler, the state keeps its scale."""
        scale = self._scales.current()
        if self._model.may_join:
            self._metadata.start(0, scale, self._history.used, joined=False)
            scale = self._metadata.summary().scale
        if scale is not None:
            self._sync.set_loss_scale(scale)

    def begin(self, *, joined: bool) -> bool:
        """Returns whether the buckets must wait for end(), which changes them or the scale."""
        if joined:
            self._history.reset()
        elif self._sync.staleness > 0:
            self._discards.check(accumulates=bool(self._history.kept))
        self._own_scale = self._scales.of_step()
        scale = self._sync.scale
        if self._needs_peers_scale(joined) or (self._own_scale or 1) != scale:
            return True
        self._sync.set_loss_scale(scale)
        return bool(self._history.kept)

    def _needs_peers_scale(self, joined: bool) -> bool:
        is_scaled = self._scales.scaler is not None or self._sync.scale != 1
        # A rank that has joined misses the changes of scale, and stays behind after the join.
        return joined or (is_scaled and (self._own_scale is None or self._model.may_join))

    def end(self, buckets: list[Bucket], blanks: list[Bucket], *, held: bool, joined: bool) -> None:
        """Leaves the step's gradients in `buckets`. DDP has left out the tensors of `blanks`."""
        model, sync = self._model, self._sync
        summary = self._compare(blanks, joined)
        must_average = summary.all_kept and not summary.kept_alike
        has_kept = must_average or bool(self._history.kept)
        aside = [(bucket, self._kept(bucket, summary)) for bucket in buckets] if has_kept else []
        self._history.reset()

        if held:
            if summary.scale is None:  # the program has stopped scaling, if it ever did
                self._scales.scaler = None
            sync.set_loss_scale(summary.scale or 1)
            for bucket, kept in aside:
                # What was not finite has been reported, and must not spoil this step too.
                bucket.values.sub_(kept).masked_fill_(~kept.isfinite(), 0)
        for bucket in buckets + blanks if held else blanks:
            sync.hand_over(bucket)
        steps = sync.end_step()

        divisor = sync._engine.size if model.counts_joined_ranks else summary.active
        if sync.skips and steps and all(step.nonfinite for step in steps):
            self._discards.excuse()
            # Only a scaler is sure to look for a stale NaN; others go by this step's loss.
            if sync.staleness == 0 or summary.scale is not None:
                self._repair(buckets, divisor, joined)
                return
        self._deferred.update(buckets + blanks, summary.used)
        self._discards.note_result(buckets)
        for bucket, kept in aside:
            if must_average:
                exact.mean(sync, kept, divisor)
            bucket.values.add_(kept, alpha=1 if must_average else summary.active / divisor)

    def _compare(self, blanks: list[Bucket], joined: bool) -> Summary:
        model, history = self._model, self._history
        used = bytearray(history.used if model.drops_unused else b"\1" * len(history.used))
        for bucket in blanks:
            used[bucket.indices[0]] = False
        # With lag=bounded, ranks have had different deliveries, and each keeps its own.
        compares = bool(history.kept) and not self._sync.bounded
        fingerprint = history.fingerprint() if compares else 0
        self._metadata.start(fingerprint, self._own_scale, used, joined=joined)

        summary = Summary(self._sync._engine.size, False, True, self._own_scale, used)
        if compares or model.may_join or not all(used) or self._needs_peers_scale(joined):
            summary = self._metadata.summary()
        if self._sync.bounded:
            summary = summary._replace(all_kept=True)
        return summary if model.drops_unused else summary._replace(used=used)

    def _kept(self, bucket: Bucket, summary: Summary) -> torch.Tensor:
        """The part of a bucket that is set aside. If some rank has kept nothing, all travels."""
        aside, pairs = torch.zeros_like(bucket.values), []
        for index, place in self._sync.places(Bucket(aside, bucket.indices)):
            kept = self._history.kept.pop(index, None)
            if kept is not None and (summary.all_kept or not summary.used[index]):
                pairs.append((shaped(place, self._model.parameters[index]), kept))
        many.copy(pairs)
        return aside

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
            many.copy(
                (shaped(place, model.parameters[index]), own)
                for index, place in sync.places(bucket)
                if not joined and (own := model.parameters[index].grad) is not None
            )
            exact.mean(sync, bucket.values, divisor)
