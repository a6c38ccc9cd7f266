"""A unit's step, from FSDP's gradients to `.grad`, and what it owes between steps."""

from collections.abc import Callable, Collection

import torch
from torch import Tensor

from .model import Gradients, Group, Shard
from .sync import UnitSync

OpenSync = Callable[[Group, list[Shard], torch.dtype], UnitSync]


def _widened(values: Tensor) -> Tensor:
    return values.to(torch.promote_types(values.dtype, torch.float32))


class Unit:
    """Its sync has the parameters that have ever needed a gradient. A frozen unit has no sync."""

    def __init__(self, group: Group, open_sync: OpenSync) -> None:
        self.group, self._open_sync = group, open_sync
        self.sync: UnitSync | None = None
        self.shards: list[Shard] = []
        """The sync's."""
        self.deferred: dict[Shard, Tensor] = {}
        """What is added to a parameter's next gradient: a padded shard, at a loss scale of 1.

        An unused parameter gets no `.grad`, though its result may carry a residual.
        """
        self._deferred_before: dict[Shard, Tensor] = {}
        self._factor = 1.0  # of the step in flight
        self.scale = 1.0
        """The loss scale of the last step in which it owed anything."""

    def _training(self) -> set[str]:
        return {shard.name for shard in self.group.shards if shard.tensor.requires_grad}

    def open(self, names: Collection[str] | None = None, dtype: torch.dtype | None = None) -> None:
        """Collective. Makes a sync of those parameters, or else of the ones that train."""
        names = self._training() if names is None else names
        if shards := [shard for shard in self.group.shards if shard.name in names]:
            self.sync = self._open_sync(self.group, shards, dtype or shards[0].reduce_dtype)
            self.shards = shards

    def close(self) -> None:
        if self.sync is not None:
            self.sync.close()

    @property
    def owes(self) -> bool:
        """Alike on all ranks."""
        return bool(self.deferred) or (self.sync is not None and self.sync.owes)

    def owed(self, shard: Shard) -> Tensor:
        """Collective. All that a parameter's gradients lack, as in `deferred`, on the CPU."""
        sync, total = self.sync, torch.zeros(shard.padded.numel())
        if sync is not None and shard in self.shards:
            total = sync.own_residual(shard.name).mul(self.group.factor(sync.dtype) / sync.scale)
        return total + self.deferred[shard].cpu() if shard in self.deferred else total

    def defer_residuals(self, sync: UnitSync) -> None:
        """Collective. Takes them out of its sync, which is about to go or has no use for them."""
        for shard in self.shards:
            self.deferred[shard] = self.owed(shard)
            sync.set_residual(shard.name, 0)

    def feed_back_deferred(self) -> None:
        """Collective, on a new sync. A sparsifier owes many steps' worth, too much for one step."""
        sync = self.sync
        for shard in self.shards:
            if sync is not None and sync.owes and shard in self.deferred:
                owed = self.deferred.pop(shard).div(self.group.factor(sync.dtype))
                sync.set_own_residual(shard.name, owed)

    def _fitting_sync(self, gradients: Gradients) -> UnitSync:
        """Collective. Replaces the sync if parameters have been thawed, or their type widened."""
        old = self.sync
        names = self._training().union(shard.name for shard in (*self.shards, *gradients.values))
        dtype = gradients.dtype if old is None else torch.promote_types(old.dtype, gradients.dtype)
        if old is None or len(names) > len(self.shards) or dtype != old.dtype:
            if old is not None and old.owes:
                self.defer_residuals(old)
            self.close()
            self.open(names, dtype)
            self.feed_back_deferred()
        assert self.sync is not None
        return self.sync

    def start(self, gradients: Gradients, loss_scale: Callable[[], float]) -> None:
        sync = self._fitting_sync(gradients)
        sync.follow_timeout(self.group)
        self._factor = self.group.factor(gradients.dtype)
        if self.owes:
            self.scale = loss_scale()
        if sync.owes:
            sync.set_loss_scale(self.scale)
        with self.group.producing():
            sync.start(self.shards, gradients, self.group.device)

    def finish(self, *, delivers: bool = True) -> bool:
        """Waits for the step, and adds its results to `.grad`. Returns whether they are finite."""
        assert self.sync is not None
        means, used, is_finite = self.sync.finish()
        self._deferred_before, results = dict(self.deferred), {}
        for shard, mean, is_used in zip(self.shards, means, used, strict=True):
            if self._factor != 1:
                mean.mul_(self._factor)
            if is_used:
                results[shard] = self._with_deferred(shard, mean)
            elif self.sync.owes and is_finite:
                self.deferred[shard] = self._with_deferred(shard, _widened(mean)).div(self.scale)
        if delivers:
            self.group.deliver(results)
        return is_finite

    def _with_deferred(self, shard: Shard, result: Tensor) -> Tensor:
        if shard in self.deferred:
            result.add_(self.deferred.pop(shard).to(result.device), alpha=self.scale)
        return result

    def undo(self) -> None:
        """Collective. Owes again what it did before the last step, whose result is discarded."""
        self.deferred = self._deferred_before
        if self.sync is not None and self.sync.owes:
            self.sync.undo()
