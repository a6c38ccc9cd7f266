"""A sync of one unit's parameters, whose tensors lie end to end in a new buffer in each step."""

import contextlib
from collections.abc import Mapping

import torch
from torch import Tensor

from .._arguments import option, pointer
from .._ddp import many
from .._ddp.movable import MovableSync, staged, working_device
from .._engine import Engine
from .._errors import Error
from .._layout import shape_option
from .._native import lib
from .._parts import allgather
from .model import Gradients, Group, Shard

_USED = "(used)"  # a tensor with a flag for each parameter, since ranks may use different ones
_WITHOUT_RESIDUAL = "", "none", "drive", "fp16", "bf16"
# Options that take only this value, if any.
_FIXED = {
    "op": "mean",
    "staleness": "0",
    "exchange": "gradients",
    "momentum": "0",
    "period": "",
    "nonfinite": "",
    "scatter": "",
}


def check_options(options: str) -> None:
    for key, only in _FIXED.items():
        if (value := option(options, key)) not in ("", only):
            raise ValueError(f"a fully_shard model cannot take {key}={value}; leave it out")


def _may_owe(options: str) -> bool:
    codec, feedback = option(options, "codec"), option(options, "feedback")
    return feedback == "on" or (feedback != "off" and codec not in _WITHOUT_RESIDUAL)


def _shape_of(shard: Shard, parts: int) -> str:
    """Of so many padded shards, one below the other."""
    shape = tuple(shard.padded)
    while len(shape) > 2 and shape[0] == 1:
        shape = shape[1:]
    return shape_option((parts * shape[0], *shape[1:]), ())


def _stack_shards(whole: Tensor, shard: Shard, parts: int) -> Tensor:
    """All ranks' padded shards, along a new first dimension."""
    length = shard.padded[shard.dim]
    if lacking := parts * length - whole.shape[shard.dim]:
        whole = torch.nn.functional.pad(whole, [0, 0] * (whole.ndim - 1 - shard.dim) + [0, lacking])
    return whole.unflatten(shard.dim, (parts, length)).movedim(shard.dim, 0)


class UnitSync(MovableSync):
    """A tensor is a parameter's padded shard, or where the group scatters, all ranks' in turn.

    It holds no part of the model, which it may outlive.
    """

    def __init__(
        self,
        group: Group,
        shards: list[Shard],
        dtype: torch.dtype,
        options: str,
        overrides: Mapping[str, str],
        engine: Engine,
    ) -> None:
        self._parts, self._part = (engine.size, engine.rank) if group.scatters else (1, 0)
        self._sizes = [self._parts * shard.padded.numel() for shard in shards]
        self._device = working_device(group.device)
        self._held: list[Tensor] = []  # in a step: the tensors, and the flags
        self._missing: list[int] = []  # the tensors for which this rank has no gradient
        self._last_counters: dict[str, int] = {}
        self._choose_timeout(engine, options, group)

        own = {s.name: _shape_of(s, self._parts) + overrides.get(s.name, "") for s in shards}
        may_owe = any(_may_owe(f"{options} {each}") for each in own.values())
        defaults = f"op=mean {self.timeout} " + "nonfinite=skip " * may_owe
        self.dtype = dtype
        if group.scatters:
            # A bucket of several tensors keeps a copy of them, which would undo the sharding.
            defaults += "scatter=on bucket=1MiB "
            self.dtype = torch.float32 if dtype == torch.float16 else dtype  # for the residuals
        with engine._checking():
            # Stand-ins, whose pages are never touched. A gap after each lets it move by itself.
            tensors = {
                shard.name: torch.empty(size + 1, dtype=self.dtype, device=self._device)[:-1]
                for shard, size in zip(shards, self._sizes, strict=True)
            }
            tensors[_USED] = self._flags(spare=1)[:-1]
        own[_USED] = "codec=none"
        super().__init__(tensors, defaults + options, overrides=own, engine=engine)
        self._arrays["buffers"] = self._held
        self.owes = may_owe and self.counters()["state_bytes"] > 0
        """Whether it keeps residuals. Those follow the loss scale, and a step can be undone."""
        self._skips = may_owe

    def _flags(self, spare: int = 0) -> Tensor:
        count = self._parts * len(self._sizes) + spare
        return torch.ones(count, dtype=self.dtype, device=self._device)

    def _pack(self, shards: list[Shard], gradients: Gradients, device: torch.device) -> Tensor:
        flat = gradients.flat
        if flat is not None and flat.dtype == self.dtype and list(gradients.values) == shards:
            return flat
        flat, pairs = torch.empty(sum(self._sizes), dtype=self.dtype, device=device), []
        for shard, place in zip(shards, flat.split(self._sizes), strict=True):
            values = gradients.values.get(shard, place[:0])
            if shard in gradients.values and shard.dim > 0 and self._parts > 1:
                values = _stack_shards(values, shard, self._parts)
            pairs.append((place[: values.numel()].view(values.shape), values))
            if values.numel() < place.numel():
                place[values.numel() :].zero_()
        many.copy(pairs)
        return flat

    def start(self, shards: list[Shard], gradients: Gradients, device: torch.device) -> None:
        """`shards` are those that it was made of. A missing gradient counts as zeros."""
        flat, flags = staged(self._pack(shards, gradients, device), self._device), self._flags()
        self._missing = [i for i, shard in enumerate(shards) if shard not in gradients.values]
        for index in self._missing:
            flags[index :: len(shards)].zero_()
        self._held[:] = flat, flags
        indices = list(range(len(shards) + 1))
        self._call(lib.gw_sync_move, indices, len(shards), pointer(flat))
        self._call(lib.gw_sync_move, indices[-1:], 1, pointer(flags))
        self._mark(indices)

    def finish(self) -> tuple[list[Tensor], list[bool], bool]:
        """The mean's padded shards, whether any rank used each, and whether all is finite."""
        (step,) = self.wait()
        flat, flags = self._held
        self._held.clear()
        used = [index not in self._missing for index in range(len(self._sizes))]
        if self._missing and not step.nonfinite:
            used = self._own_part(flags).gt(0).tolist()
        if step.nonfinite and self._skips:
            flat.fill_(float("nan"))  # in place of zeros, so that a scaler skips the step too
        return list(map(self._own_part, flat.split(self._sizes))), used, not step.nonfinite

    def _own_part(self, tensor: Tensor) -> Tensor:
        size = tensor.numel() // self._parts
        return tensor.narrow(0, self._part * size, size)

    def own_residual(self, name: str) -> Tensor:
        """Collective. This rank's padded shard of a residual, on the CPU."""
        return self._own_part(torch.from_numpy(self.residual(name)))

    def set_own_residual(self, name: str, values: Tensor) -> None:
        """Collective."""
        own = values.cpu().numpy()
        whole = allgather(own, self.timeout, engine=self._engine) if self._parts > 1 else own
        self.set_residual(name, whole)

    def counters(self) -> dict[str, int]:
        """A sync that has been replaced still counts for what it sent."""
        return super().counters() if self._open_handle is not None else self._last_counters

    def close(self) -> None:
        with contextlib.suppress(Error):
            self._last_counters = self.counters() | {"state_bytes": 0}
        with contextlib.suppress(Error):
            super().close()
