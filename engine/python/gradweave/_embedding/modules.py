"""The modules that users hold."""

import contextlib
import math
import operator
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import nn

from .._arguments import FilePath, option
from .._table import Table
from . import hooks, states
from .batch import Batch, integers
from .gradient import Gradient
from .server import Wish

_FunctionT = TypeVar("_FunctionT", bound=Callable[..., Any])


def _eager(function: _FunctionT) -> _FunctionT:
    """Keeps torch.compile out. Unlike its own decorator, this does not import it."""
    kept: _FunctionT = getattr(torch, "_disable_dynamo", lambda same: same)(function)
    return kept


class _TableModule(nn.Module):
    handle: nn.Parameter
    """Stands for the table among the model's parameters. Its value means nothing."""

    def __init__(
        self, name: str, dim: int, options: str, padding_idx: int | None, process_group: Any
    ) -> None:
        super().__init__()
        if padding_idx is not None:
            if not -(2**63) <= (padding_idx := operator.index(padding_idx)) < 2**64:
                raise ValueError(f"padding_idx is {padding_idx}, but a key has 64 bits")
            padding_idx = (padding_idx + 2**63) % 2**64 - 2**63
        self.name, self.embedding_dim, self.options = name, dim, options
        self.padding_idx = padding_idx
        self.handle = nn.Parameter(torch.zeros(1))
        self._gradient = Gradient(name, dim, options, process_group, self._parameters)
        self._all_shards: torch.Tensor | None = None
        hooks.register(self._gradient)
        if dist.is_initialized():
            self._gradient.open()

    def _look_up(
        self, keys: torch.Tensor, lengths: torch.Tensor, weights: torch.Tensor | None, mode: str
    ) -> torch.Tensor:
        batch = Batch.of(keys, lengths, weights, self.padding_idx)
        return batch.pool(self._gradient.pull(batch.distinct), mode).to(self.handle.dtype)

    @contextlib.contextmanager
    def table(self) -> Iterator[Table]:
        """Lends the table, as for its erase() or set_optimizer(). Collective."""
        with self._gradient.meeting(Wish.TABLE):
            yield self._gradient.shard.table

    def save(self, path: FilePath) -> None:
        """Writes all ranks' rows and their optimizer state to one file. Collective."""
        with self.table() as table:
            table.save(path)

    def load(self, path: FilePath) -> None:
        """Replaces the contents with those of save(), from any number of ranks. Collective."""
        with self.table() as table:
            table.load(path)

    def counters(self) -> dict[str, int]:
        """As Table.counters(). Local."""
        return self._gradient.shard.table.counters()

    def close(self) -> None:
        """Frees the table. Collective; closing again does nothing."""
        self._gradient.close()

    @contextlib.contextmanager
    def _showing_all_shards(self) -> Iterator[None]:
        """Collective, unless it is nested. Within it, any rank's state_dict() has all rows."""
        if (outer := self._all_shards) is None:
            with self.table() as table:
                self._all_shards = states.export_all(table)
        try:
            yield
        finally:
            self._all_shards = outer

    def get_extra_state(self) -> torch.Tensor | dict[str, torch.Tensor]:
        """This rank's shard, or all while a framework saves. Local."""
        if self._all_shards is not None:
            return self._all_shards
        return states.export(self._gradient.shard.table)

    def set_extra_state(self, state: Any) -> None:
        """Collective. Between them, the ranks must have all shards of one moment."""
        with self._gradient.meeting(Wish.LOAD_STATE):
            capacity = option(self.options, "capacity")
            most = int(capacity) if capacity.isdecimal() else math.inf
            states.restore(self._gradient.shard.table, state, most)

    def _load_from_state_dict(self, *args: Any, **kwargs: Any) -> None:
        state, prefix, *_ = args
        if f"{prefix}weight" in state:  # of an nn.Embedding
            state[f"{prefix}_extra_state"] = state.pop(f"{prefix}weight")
            state[f"{prefix}handle"] = self.handle
        base: Any = super()
        base._load_from_state_dict(*args, **kwargs)

    def __reduce_ex__(self, protocol: object) -> Any:
        raise TypeError(
            f'the table "{self.name}" cannot be copied or pickled, since this rank has only a part '
            "of it; use state_dict() on every rank, or save()"
        )

    def extra_repr(self) -> str:
        mode = f", mode={self.mode!r}" if hasattr(self, "mode") else ""
        padding = "" if self.padding_idx is None else f", padding_idx={self.padding_idx}"
        return f"{self.name!r}, {self.embedding_dim}, {self.options!r}{mode}{padding}"


class Embedding(_TableModule):
    """As nn.Embedding, over a table that is sharded over the ranks and takes any 64-bit key.

    All ranks of `process_group` make it, and step the optimizer that holds its parameter. The rows
    then take a step of the table's own optimizer. `options` are a table's, with "op=mean" as the
    default. A lookup needs no call from other ranks, and creates no row. The key `padding_idx`
    reads as zeros, and gets no gradient.
    """

    def __init__(
        self,
        name: str,
        dim: int,
        options: str = "",
        *,
        padding_idx: int | None = None,
        process_group: Any = None,
    ) -> None:
        super().__init__(name, dim, options, padding_idx, process_group)

    @_eager
    def forward(self, input: torch.Tensor) -> torch.Tensor:
        keys = integers(input, "input", self.handle.device).flatten()
        rows = self._look_up(keys, torch.ones_like(keys), None, "sum")
        return rows.view(*input.shape, self.embedding_dim)


class EmbeddingBag(_TableModule):
    """As nn.EmbeddingBag, over a table like that of Embedding. Padding is left out of its bag."""

    def __init__(
        self,
        name: str,
        dim: int,
        options: str = "",
        *,
        mode: str = "mean",
        include_last_offset: bool = False,
        padding_idx: int | None = None,
        process_group: Any = None,
    ) -> None:
        if mode not in ("sum", "mean", "max"):
            raise ValueError(f"mode is {mode!r}; it must be sum, mean or max")
        super().__init__(name, dim, options, padding_idx, process_group)
        self.mode, self.include_last_offset = mode, include_last_offset

    def _lengths(self, keys: torch.Tensor, offsets: torch.Tensor | None) -> torch.Tensor:
        if keys.dim() == 2 and offsets is None:
            return keys.new_full(keys.shape[:1], keys.shape[1])
        if keys.dim() != 1 or offsets is None:
            raise ValueError("input must have two dimensions, or one and come with offsets")
        offsets = integers(offsets, "offsets", keys.device)
        if offsets.dim() != 1:
            raise ValueError("offsets must have one dimension")
        if not self.include_last_offset:
            offsets = torch.cat([offsets, keys.new_tensor([len(keys)])])
        lengths = offsets.diff()
        if (
            len(offsets) == 0
            or (offsets[0] != 0) | (offsets[-1] != len(keys)) | (lengths < 0).any()
        ):
            raise ValueError(f"offsets must rise from 0 to the length of input, {len(keys)}")
        return lengths

    @_eager
    def forward(
        self,
        input: torch.Tensor,
        offsets: torch.Tensor | None = None,
        per_sample_weights: torch.Tensor | None = None,
    ) -> torch.Tensor:
        keys, weights = integers(input, "input", self.handle.device), per_sample_weights
        lengths = self._lengths(keys, offsets)
        if weights is not None:
            if self.mode != "sum":
                raise NotImplementedError(f"per_sample_weights need mode sum, not {self.mode}")
            if weights.shape != keys.shape:
                raise ValueError(
                    f"per_sample_weights has shape {tuple(weights.shape)}, but input has "
                    f"{tuple(keys.shape)}"
                )
            weights = weights.to(keys.device, torch.float32).flatten()
        return self._look_up(keys.flatten(), lengths, weights, self.mode)
