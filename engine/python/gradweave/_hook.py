"""The hook: one sync whose tensors are the parameters' places in DDP's own buckets.

DDP calls it for each bucket in turn, and reads no result before the last call has returned. So
each call marks its bucket, and the last also waits. When DDP rebuilds its buckets, the sync's
tensors move, and the residuals stay.
"""

import functools
import weakref
from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

from ._arguments import HAS_CUDA, FilePath
from ._collectives import Audit, allreduce, broadcast, forget
from ._engine import Engine
from ._native import ffi
from ._sync import MovableSync, refusing_sync


class Scaler(Protocol):
    def get_scale(self) -> float: ...


class _Bucket(NamedTuple):
    values: torch.Tensor  # DDP's; while this holds them, no later bucket can get their address
    stage: torch.Tensor | None  # their copy on the host, if the library cannot reach them
    indices: Any


def _make_stage(values: torch.Tensor) -> torch.Tensor | None:
    if values.device.type == "cpu" or (values.is_cuda and HAS_CUDA):
        return None
    return torch.empty(values.shape, dtype=values.dtype, pin_memory=values.is_cuda)


def _shaped(flat: torch.Tensor, parameter: torch.Tensor) -> torch.Tensor:
    """A bucket keeps a gradient in the order of its parameter's memory, as with channels_last."""
    strides = torch.empty_like(parameter, device="meta").stride()
    return torch.as_strided(flat, parameter.shape, strides)


def _reduced_parameters(model: Any) -> dict[str, torch.nn.Parameter]:
    if getattr(model, "skip_all_reduce_unused_params", False):
        raise ValueError("the hook needs every bucket, so not skip_all_reduce_unused_params")
    if getattr(model, "_use_python_reducer", False):
        raise ValueError("the hook needs DDP's buckets, so not torch.compile's Python reducer")
    found: dict[torch.nn.Parameter, str] = {}
    for path, module in model.module.named_modules():
        for own_name, parameter in module.named_parameters(recurse=False):
            name = f"{path}.{own_name}"  # as DDP looks it up, with a dot even at the top level
            if not parameter.requires_grad or name in model.parameters_to_ignore:
                continue
            name = found.setdefault(parameter, name.removeprefix("."))
            if isinstance(module, torch.nn.Embedding | torch.nn.EmbeddingBag) and module.sparse:
                raise TypeError(f"{name!r} has sparse gradients; use sparse=False or a Table")
    return {name: parameter for parameter, name in found.items()}


class Hook:
    """What attach() returns; do not construct it.

    All methods but counters() are collective, and come between steps.
    """

    def __init__(
        self,
        model: DistributedDataParallel,
        options: str,
        scaler: Scaler | None,
        overrides: Mapping[str, str] | None,
        engine: Engine,
    ) -> None:
        self._model: Any = weakref.proxy(model)  # it holds the hook where no collector looks
        self._engine, self._scaler, self._scale = engine, scaler, 1.0
        self._buckets: dict[int, _Bucket] = {}
        self._waiting: list[tuple[_Bucket, torch.futures.Future[torch.Tensor]]] = []
        with refusing_sync(engine):
            named = _reduced_parameters(model)
            self._names, self._parameters = list(named), list(named.values())
            self._index_of = {id(parameter): i for i, parameter in enumerate(self._parameters)}
            options = "op=mean nonfinite=skip " + options

            # Stand-ins, until the first backward pass shows DDP's buckets.
            self._gradients = [p.detach().new_empty(p.numel()) for p in self._parameters]
            tensors = {}
            for index, (name, gradient) in enumerate(zip(named, self._gradients, strict=True)):
                stage = _make_stage(gradient)
                self._buckets[-1 - index] = _Bucket(gradient, stage, None)
                tensors[name] = gradient if stage is None else stage
        self._sync = MovableSync(tensors, options, overrides=overrides, engine=engine)
        try:
            model.register_comm_hook(self, Hook._exchange)
        except Exception:
            self._sync.close()
            raise

        self._withheld: dict[int, torch.Tensor] = {}  # at a loss scale of 1
        self._usage = np.zeros(len(named) + engine.size, np.float32)
        # The parameters that got a gradient in this step, and the ranks that have not join()ed.
        self._used, self._active = np.split(self._usage, [len(named)])
        self._usage_name = ""
        if model.find_unused_parameters and not model.static_graph:
            self._usage_name = f"parameters used in sync {self._sync._number}"
            for index, parameter in enumerate(self._parameters):
                parameter.register_hook(functools.partial(self._note_use, index))

    def _exchange(self, bucket: dist.GradBucket) -> torch.futures.Future[torch.Tensor]:
        if self._scaler is not None and not self._waiting:
            join = self._model._join_config
            if join.enable and not join.throw_on_early_termination:
                raise RuntimeError(
                    "the hook cannot follow scaler= under join(), since the scaler of a rank that "
                    "has joined falls behind; use throw_on_early_termination=True, or even inputs"
                )
            self._follow_scaler()

        values = bucket.buffer()
        known = self._buckets.get(bucket.index())
        if known is None or known.values.data_ptr() != values.data_ptr():
            known = self._buckets[bucket.index()] = self._adopt(bucket)
        if known.stage is not None:
            known.stage.copy_(values)
        self._sync._mark(known.indices)

        future: torch.futures.Future[torch.Tensor]
        future = torch.futures.Future(devices=[values.device] if values.is_cuda else None)
        self._waiting.append((known, future))
        if bucket.is_last():
            self._end_step()
        return future

    def _follow_scaler(self) -> None:
        if self._scaler is not None:
            self._scale = self._scaler.get_scale()
            self._sync.set_loss_scale(self._scale)

    def _adopt(self, bucket: dist.GradBucket) -> _Bucket:
        values, parameters = bucket.buffer(), bucket.parameters()
        stage = _make_stage(values)
        indices = [self._index_of[id(parameter)] for parameter in parameters]
        for index, gradient in zip(indices, bucket.gradients(), strict=True):
            first = int(gradient.storage_offset() - values.storage_offset())
            place = slice(first, first + gradient.numel())
            self._sync.move(index, (values if stage is None else stage)[place])
            self._gradients[index] = values[place]
        return _Bucket(values, stage, ffi.new("int[]", indices))

    def _end_step(self) -> None:
        waiting, self._waiting = self._waiting, []
        if len(self._buckets) > len(waiting):
            self._buckets = {i: bucket for i, (bucket, _) in enumerate(waiting)}
        steps = self._sync.wait()
        self._unstage()
        skipped = bool(steps) and all(step.nonfinite for step in steps)
        if skipped:
            # The step was undone for all parameters, so every optimizer's scaler must see that.
            for bucket, _ in waiting:
                bucket.values.fill_(float("nan"))
        if self._usage_name:
            allreduce(self._usage_name, self._usage, "op=max", engine=self._engine)
            if not skipped:
                self._withhold_unused()
            self._usage[:] = 0
        for bucket, future in waiting:
            future.set_result(bucket.values)

    def _unstage(self) -> None:
        for bucket in self._buckets.values():
            if bucket.stage is not None:
                bucket.values.copy_(bucket.stage, non_blocking=True)

    def _note_use(self, index: int, gradient: torch.Tensor | None) -> None:
        if gradient is not None:
            self._used[index] = 1
            # A rank may join after a pass under no_sync(), so such a pass does not count.
            self._active[self._engine.rank] = self._model.require_backward_grad_sync

    def _withhold_unused(self) -> None:
        """DDP drops the result for a parameter that no rank used. Keeps it for the next use."""
        for index in [index for index in self._withheld if self._used[index]]:
            self._gradients[index] += self._withheld.pop(index) * self._scale
        share = float(self._active.mean()) or 1.0  # of `kept` in the mean: joined ranks sent zeros
        for index in np.flatnonzero(self._used == 0).tolist():
            result, parameter = self._gradients[index], self._parameters[index]
            kept = parameter.grad
            if kept is not None and kept.data_ptr() == result.data_ptr():
                result = torch.zeros_like(result)  # gradient_as_bucket_view: nothing is dropped
            elif kept is not None:
                _shaped(result, parameter).sub_(kept, alpha=share)
            if not self._active.all():
                # A joined rank's `grad` is from its last batch, so it cannot tell what is dropped.
                root = int(self._active.argmax())
                result = broadcast(result.cpu(), root, engine=self._engine).to(result.device)
            if result.any():
                wide = result.to(torch.promote_types(result.dtype, torch.float32))
                self._withheld[index] = self._withheld.get(index, 0) + wide / self._scale

    def _owed(self, name: str) -> torch.Tensor:
        owed = torch.from_numpy(self._sync.residual(name))
        index = self._sync._index(name)
        if index in self._withheld:
            owed += self._withheld[index].cpu() * self._scale
        return owed

    def residual(self, name: str) -> torch.Tensor:
        """What a parameter's gradients lack, on the CPU, at the last step's or drain's scale."""
        return _shaped(self._owed(name), self._parameters[self._sync._index(name)])

    def audit(self, name: str) -> Audit:
        """What the codec did to a parameter's last gradient. It needs "audit=on"."""
        return self._sync.audit(name)

    def drain(self) -> bool:
        """Makes the outstanding stale results the gradients. False if there are none."""
        self._follow_scaler()
        if all(step.nonfinite for step in self._sync.drain()):
            return False
        self._unstage()
        for parameter, gradient in zip(self._parameters, self._gradients, strict=True):
            parameter.grad = _shaped(gradient, parameter).clone()
        return True

    def save(self, path: FilePath) -> None:
        """Writes the residuals, by the parameters' names. Only rank 0 touches the file."""
        for index in sorted(self._withheld):
            self._sync.set_residual(self._names[index], self._owed(self._names[index]).numpy())
            del self._withheld[index]
        self._sync.save(path)

    def load(self, path: FilePath) -> None:
        """Replaces them with those of a checkpoint, from any number of ranks."""
        self._sync.load(path)
        self._withheld.clear()

    def counters(self) -> dict[str, int]:
        """As Sync.counters()."""
        return self._sync.counters()

    def close(self) -> None:
        """Frees the residuals before the program's end. DDP cannot go on without its hook."""
        self._sync.close()
        if self._usage_name:
            forget(self._usage_name, engine=self._engine)
