"""The hook of a DistributedDataParallel."""

import contextlib
from collections.abc import Iterable, Mapping
from typing import Any

import torch
import torch.distributed as dist
from torch.optim import Optimizer

from .._arguments import FilePath
from .._collectives import Audit
from .._engine import Engine
from .._errors import Error, StateError
from .._hook import Hook
from . import files, groups, many
from .deferred import Deferred
from .keys import key_for
from .local import LocalSteps, check_optimizer
from .lookahead import LookAhead, check_optimizers
from .lossy import Lossy
from .model import Model, shaped
from .optimizers import Optimizers
from .passes import check_thread_level, uses_threads
from .scaler import Scaler
from .step import Steps
from .sync import BucketSync, exchanges_weights, looks_ahead


class DdpHook(Hook):
    def __init__(
        self,
        ddp: Any,
        options: str,
        optimizer: Optimizer | Iterable[Optimizer] | None,
        scaler: Scaler | None,
        overrides: Mapping[str, str],
        engine: Engine | None,
    ) -> None:
        # It must not hold the model, since it outlives one that is dropped; see groups.register().
        self._resources = contextlib.ExitStack()
        has_threads = uses_threads()  # which inference_mode() resets
        with contextlib.ExitStack() as on_failure, torch.inference_mode(False):
            on_failure.callback(self._resources.close)
            group = ddp.process_group
            if engine is None:
                engine, is_own = groups.engine_for(group, ddp.device, options)
                if is_own:
                    self._resources.push(contextlib.suppress(Error))
                    self._resources.callback(engine.close)
            with engine._checking():
                groups.check_size(engine, group)
                is_local = exchanges_weights(options)
                self._model = Model(ddp, exchanges_weights=is_local)
                if has_threads and not is_local:
                    check_thread_level(self._model.parameters)
                optimizers = Optimizers(self._model, optimizer)
                for given in optimizers.given if is_local else ():
                    check_optimizer(given)
                if looks_ahead(options):
                    check_optimizers(optimizers)
            self._sync = BucketSync(self._model, options, overrides, engine)
            self._resources.callback(self._sync.close)
            groups.check_members(engine, group, self._sync.timeout)

            self._scaler = scaler
            self._deferred = Deferred(self._model, self._sync)
            self._steps = Steps(self._model, self._sync)
            if not (self._sync.exact or is_local):
                self._become_lossy()
            groups.register(self, self._resources.close, engine, group, self._sync.timeout)
            on_gradient = None if is_local else self._steps.take_gradient
            self._model.register(ddp, self, DdpHook._take_bucket, on_gradient)

            self._updates: LocalSteps | LookAhead | None = None
            if is_local:
                self._updates = LocalSteps(ddp, self._model, self._sync, optimizers)
            elif self._sync.staleness > 0:
                self._updates = LookAhead(ddp, self._model, self._sync, optimizers)
                self._steps.on_delivery = self._updates.after_delivery
            on_failure.pop_all()

    def _become_lossy(self) -> None:
        self._steps.lossy = Lossy(self._model, self._sync, self._deferred, self._scaler)

    def _take_bucket(
        self, bucket: dist.GradBucket, joined: bool
    ) -> torch.futures.Future[torch.Tensor]:
        if isinstance(self._updates, LocalSteps):
            raise StateError("with period, call the model, and not its class's forward()")
        return self._steps.take_bucket(bucket.buffer(), bucket.parameters(), joined=joined)

    def residual(self, name: str) -> torch.Tensor:
        with self._sync._checking():
            index = self._sync._index(self._model.tensor_name(name))
        return shaped(self._deferred.with_residual(index), self._model.parameters[index])

    def audit(self, name: str) -> Audit:
        return self._sync.audit(self._model.tensor_name(name))

    @torch.inference_mode(False)
    def synchronize(self) -> None:
        model, updates = self._model, self._updates
        if isinstance(updates, LookAhead):
            with self._sync._checking():
                updates.check_can_apply()
            updates.apply(self.drain)
        elif updates is not None:
            updates.drain()
        # Ranks that have had other deliveries, or have joined, have other optimizer states.
        may_differ = isinstance(updates, LookAhead) and (self._sync.bounded or model.may_join)
        model.broadcast(self._sync._engine.rank == 0, parameters=may_differ)

    @torch.inference_mode(False)
    def drain(self) -> bool:
        if isinstance(self._updates, LocalSteps):
            self._updates.drain()
        elif self._updates is not None:
            self._updates.end_trial()
        lossy = self._steps.lossy
        if lossy is None:
            return False
        lossy.follow_scaler()
        buckets = [self._sync.blank(index) for index in range(len(self._model.parameters))]
        with self._sync.lending(buckets):
            steps = self._sync.drain()
        for index, bucket in enumerate(buckets):
            self._deferred.release(index, bucket.values)
        results = many.nonzero({index: bucket.values for index, bucket in enumerate(buckets)})
        if all(step.nonfinite for step in steps) and not results:
            return False

        self._model.module.zero_grad(set_to_none=True)
        for index, result in results.items():  # an optimizer leaves the others alone
            parameter = self._model.parameters[index]
            parameter.grad = shaped(result.to(parameter.device), parameter)
        return True

    def save(self, path: FilePath) -> None:
        self._deferred.join_residuals()
        if isinstance(self._updates, LocalSteps):
            self._updates.settle()
        with self._saving():
            self._sync.save(path)

    def load(self, path: FilePath) -> None:
        with self._lending():
            files.load(self._sync, self._model, path)
        self._after_load({})

    def _lending(self) -> contextlib.AbstractContextManager[None]:
        """The state of local steps includes the weights."""
        updates = self._updates
        return updates.lending() if isinstance(updates, LocalSteps) else contextlib.nullcontext()

    def _saving(self) -> contextlib.AbstractContextManager[None]:
        self._sync.set_notes({} if self._updates is None else self._updates.export())
        return self._lending()

    def state_dict(self) -> dict[str, Any]:
        key = key_for(self._sync._engine.rank if self._sync.differs_by_rank else None)
        with self._saving():
            exported = self._sync.export_state()
        # A tuple, since torch.distributed.checkpoint would want a bare tensor to keep its size.
        return {key: (exported, self._deferred.export())}

    @torch.inference_mode(False)
    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        with self._sync._checking():
            match list(state.values()) if isinstance(state, Mapping) else None:
                case [(torch.Tensor() as exported, Mapping() as deferred)]:
                    image = exported.cpu().contiguous().numpy().view("uint8")
                    results = self._deferred.parse(deferred)
                case _:
                    raise ValueError("the state is not one that Hook.state_dict() has returned")
        with self._lending():
            self._sync.import_state(image)
        self._after_load(results)

    def _after_load(self, deferred: dict[int, torch.Tensor]) -> None:
        self._deferred.results = deferred
        if self._updates is not None:
            self._updates.restore(self._sync.notes())
        if isinstance(self._updates, LocalSteps):
            return
        # What a codec of the earlier run still owes must be kept as a codec's own would be.
        if self._steps.lossy is None and (deferred or self.counters()["state_bytes"] > 0):
            self._become_lossy()

    def counters(self) -> dict[str, int]:
        return self._sync.counters()

    def close(self) -> None:
        self._resources.close()
