"""Operations on many tensors at once, so that a GPU gets no launch or wait for each of them."""

import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import torch
from torch import Tensor
from torch._ops import ops

_FOREACH = vars(torch)
_NORM_TAKES_TYPE = "dtype" in str(ops.aten._foreach_norm.Scalar._schema)  # from PyTorch 2.4
_ROW = 4093  # a prime, so that no tensor's own rows line up with it


def _by_kind(rows: Iterable[tuple[Any, ...]]) -> list[tuple[tuple[Any, ...], ...]]:
    """The rows as columns, for each device and type of a row's first tensor.

    PyTorch fuses the work on a list only if its tensors share those.
    """
    kinds = defaultdict(list)
    for row in rows:
        kinds[row[0].device, row[0].dtype].append(row)
    return [tuple(zip(*alike, strict=True)) for alike in kinds.values()]


@torch.no_grad()
def copy(pairs: Iterable[tuple[Tensor, Tensor]]) -> None:
    """Into the first tensor of each pair."""
    for targets, sources in _by_kind(pairs):
        if "_foreach_copy_" in _FOREACH:
            _FOREACH["_foreach_copy_"](targets, sources)
        else:  # before PyTorch 2.1
            for target, source in zip(targets, sources, strict=True):
                target.copy_(source)


def add(pairs: Iterable[tuple[Tensor, Tensor]]) -> None:
    """To the first tensor of each pair."""
    for targets, sources in _by_kind(pairs):
        _FOREACH["_foreach_add_"](targets, sources)


def scale(tensors: Iterable[Tensor], factor: float) -> None:
    for (alike,) in _by_kind(zip(tensors)) if factor != 1 else ():
        _FOREACH["_foreach_mul_"](alike, factor)


def _measure(tensors: Mapping[int, Tensor], measure: Callable[[Any], Any]) -> dict[int, float]:
    rows = ((t.coalesce().values() if t.is_sparse else t, i) for i, t in tensors.items())
    found: dict[int, float] = {}
    with torch.no_grad():
        for alike, indices in _by_kind(rows):
            found.update(zip(indices, torch.stack(measure(alike)).tolist(), strict=True))
    return found


def _wide_norms(alike: list[Tensor]) -> Any:
    """In at least 32 bits, since a norm may be too large for 16."""
    dtype = torch.promote_types(alike[0].dtype, torch.float32)
    if dtype == alike[0].dtype:
        return _FOREACH["_foreach_norm"](alike)
    if _NORM_TAKES_TYPE:
        return _FOREACH["_foreach_norm"](alike, dtype=dtype)
    return [torch.linalg.vector_norm(each, dtype=dtype) for each in alike]


def norms(tensors: Mapping[int, Tensor]) -> dict[int, float]:
    return _measure(tensors, _wide_norms)


def nonzero(tensors: Mapping[int, Tensor]) -> dict[int, Tensor]:
    """Those that have a value other than zero."""
    # Unlike a sum of squares, one of magnitudes cannot underflow.
    sums = _measure(tensors, lambda alike: _FOREACH["_foreach_norm"](alike, 1))
    return {index: each for index, each in tensors.items() if sums[index] != 0}


def checksum(tensors: Iterable[Tensor], crc: int = 0) -> int:
    """Of the bits of tensors without gaps. Only the sums of rows and of columns leave a GPU."""
    for (alike,) in _by_kind(zip(tensors)):
        parts = [each.as_strided((each.numel(),), (1,)).view(torch.int16) for each in alike]
        padding = parts[0].new_zeros(-sum(map(len, parts)) % _ROW)
        grid = torch.cat([*parts, padding]).view(-1, _ROW)
        sums: Any = torch.cat([grid.sum(axis, dtype=torch.int32) for axis in (0, 1)]).cpu().numpy()
        crc = zlib.crc32(sums, crc)
    return crc
