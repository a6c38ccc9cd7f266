"""The norms of many tensors, in one call into PyTorch."""

from collections.abc import Mapping

import torch


def norms(tensors: Mapping[int, torch.Tensor], *, may_overflow: bool = False) -> dict[int, float]:
    """A GPU is waited for once. With `may_overflow`, a norm may be infinite beyond 16 bits."""
    if not tensors:
        return {}
    with torch.no_grad():
        values = [each.coalesce().values() if each.is_sparse else each for each in tensors.values()]
        if may_overflow or all(each.element_size() > 2 for each in values):
            found = vars(torch)["_foreach_norm"](values)
        else:
            found = [
                torch.linalg.vector_norm(v, dtype=torch.promote_types(v.dtype, torch.float32))
                for v in values
            ]
        try:
            stacked = torch.stack(found)
        except RuntimeError:  # they are on several devices
            stacked = torch.stack([norm.to(found[0].device) for norm in found])
    return dict(zip(tensors, stacked.tolist(), strict=True))
