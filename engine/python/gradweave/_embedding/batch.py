"""A batch's distinct keys, and the pooling of their rows.

One sort of the keys serves both passes. Forward, each bag sums some distinct rows. Backward, each
distinct key sums the gradients of some bags, which is the same operation with the roles swapped.
So nothing is ever as large as a row for each key of the batch, and no sum needs atomics.
"""

from typing import Any, NamedTuple

import torch
from torch.autograd.function import once_differentiable
from torch.nn.functional import embedding_bag

_INTEGERS = {f"torch.{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)}
_GOLDEN = 0x61C8864680B583EB  # 2^64 over the square of the golden ratio


def integers(tensor: torch.Tensor, what: str, device: torch.device) -> torch.Tensor:
    if not isinstance(tensor, torch.Tensor):
        raise TypeError(f"{what} is a {type(tensor).__name__}, not a tensor")
    if str(tensor.dtype) not in _INTEGERS:
        raise TypeError(f"{what} has type {tensor.dtype}; it must be an integer type")
    return tensor.to(device, torch.int64)


def _starts(lengths: torch.Tensor) -> torch.Tensor:
    return lengths.cumsum(0) - lengths


def _grouping(keys: torch.Tensor) -> torch.Tensor:
    """A stable order that brings equal keys together."""
    if not keys.is_cpu:
        return keys.sort(stable=True).indices
    # NumPy sorts bare numbers ten times as fast, so a place rides in the low bits of its key's
    # hash. Keys that share the other bits may count as several, which only costs their rows again.
    low = (1 << len(keys).bit_length()) - 1
    tagged = keys.mul(_GOLDEN).bitwise_and_(~low).bitwise_or_(torch.arange(len(keys), device="cpu"))
    tagged.numpy().sort()
    return tagged.bitwise_and_(low)


class Batch(NamedTuple):
    distinct: torch.Tensor
    """The keys that occur."""
    lengths: torch.Tensor
    """Of the bags, without padding."""
    bags: torch.Tensor
    """For each key that is no padding, its bag,"""
    places: torch.Tensor
    """its place among the distinct keys,"""
    weights: torch.Tensor | None
    """and its weight."""
    order: torch.Tensor
    """That groups those keys."""
    counts: torch.Tensor
    """Of the distinct keys."""

    @staticmethod
    def of(
        keys: torch.Tensor, lengths: torch.Tensor, weights: torch.Tensor | None, padding: int | None
    ) -> "Batch":
        bags = torch.repeat_interleave(lengths, output_size=len(keys))
        if padding is not None:
            kept = keys.ne(padding).nonzero().flatten()
            keys, bags = keys[kept], bags[kept]
            weights = None if weights is None else weights[kept]
            lengths = torch.bincount(bags, minlength=len(lengths))
        order = _grouping(keys)
        distinct, runs, counts = keys.index_select(0, order).unique_consecutive(
            return_inverse=True, return_counts=True
        )
        places = torch.empty_like(order).scatter_(0, order, runs)
        return Batch(distinct, lengths, bags, places, weights, order, counts)

    def pool(self, rows: torch.Tensor, mode: str) -> torch.Tensor:
        """Takes the rows of the distinct keys, and gives one for each bag."""
        if mode == "max" and len(self.places) > 0:
            return embedding_bag(self.places, rows, _starts(self.lengths), mode="max")
        sums: torch.Tensor = _Sum.apply(rows, self.weights, self)
        return sums / self.lengths.clamp(min=1)[:, None] if mode == "mean" else sums


def _sum(
    rows: torch.Tensor, places: torch.Tensor, lengths: torch.Tensor, weights: torch.Tensor | None
) -> torch.Tensor:
    if len(places) == 0:
        return rows.new_zeros(len(lengths), rows.shape[1])
    # Detached, they take the kernel that prepares nothing for a backward pass.
    weights = None if weights is None else weights.detach()
    return embedding_bag(
        places, rows.detach(), _starts(lengths), mode="sum", per_sample_weights=weights
    )


class _Sum(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: torch.Tensor, weights: torch.Tensor | None, batch: Batch) -> Any:
        ctx.batch = batch._replace(weights=None)
        ctx.save_for_backward(rows if ctx.needs_input_grad[1] else None, weights)
        return _sum(rows, batch.places, batch.lengths, weights)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grads: torch.Tensor) -> Any:
        batch, (rows, weights), grads = ctx.batch, ctx.saved_tensors, grads.contiguous()
        of_rows = of_weights = None
        if ctx.needs_input_grad[0]:
            in_order = None if weights is None else weights.index_select(0, batch.order)
            of_rows = _sum(grads, batch.bags.index_select(0, batch.order), batch.counts, in_order)
        if ctx.needs_input_grad[1]:
            private: Any = torch
            of_weights = private.ops.aten._embedding_bag_per_sample_weights_backward(
                grads, rows, batch.places, _starts(batch.lengths), batch.bags, 0
            )
        return of_rows, of_weights, None
