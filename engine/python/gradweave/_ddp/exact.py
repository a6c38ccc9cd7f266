"""The exact exchanges that the hook makes beside its sync."""

import torch
from torch._ops import ops

from .._collectives import allreduce, forget
from .._parts import allgather
from .sync import BucketSync


def mean(sync: BucketSync, values: torch.Tensor, divisor: int) -> None:
    """Makes `values` their sum over the ranks, divided. It is rare, so no plan is kept."""
    name, work = f"hook {sync._number}: mean", values.to(sync.device)
    allreduce(name, work, f"op=mean {sync.timeout}", engine=sync._engine)
    forget(name, engine=sync._engine)
    values.copy_(work).mul_(sync._engine.size / divisor)


def sparse_mean(sync: BucketSync, gradient: torch.Tensor, weight: int) -> torch.Tensor:
    """The mean of an embedding's sparse gradients, over the ranks whose weight is 1."""

    def gather(part: torch.Tensor) -> torch.Tensor:
        return allgather(part[None].to(sync.device), sync.timeout, engine=sync._engine)

    own = gradient.to(torch.promote_types(gradient.dtype, torch.float32)).coalesce()
    count = own.values().shape[0]
    counts, weights = gather(torch.tensor([count, weight])).T.tolist()

    # Padded to a power of two, the changing counts need few plans.
    room = 1 << (max(*counts, 1) - 1).bit_length()
    rows = own.indices().new_zeros(room)
    values = own.values().new_zeros(room, *own.shape[1:])
    if count > 0:
        rows[:count], values[:count] = own.indices()[0], own.values()
    all_rows = [part[:n] for part, n in zip(gather(rows), counts, strict=True)]
    all_values = [part[:n] for part, n in zip(gather(values), counts, strict=True)]

    rows, places = torch.cat(all_rows).unique(return_inverse=True)
    total = all_values[0].new_zeros(len(rows), *own.shape[1:])
    # One rank at a time, no row comes twice, so every rank adds in the same order.
    for its_places, its_values in zip(places.split(counts), all_values, strict=True):
        total.index_add_(0, its_places, its_values)
    values = (total / sum(weights)).to(gradient.dtype)
    # Unlike torch.sparse_coo_tensor(), this warns in no release that it checks nothing.
    result: torch.Tensor = ops.aten._sparse_coo_tensor_unsafe(
        rows[None], values, own.shape, dtype=values.dtype, device=values.device
    )
    return result.to(gradient.device).coalesce()
