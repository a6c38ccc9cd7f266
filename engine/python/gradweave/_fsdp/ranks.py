"""All ranks that have a part of a model, over all dimensions of its meshes."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch
import torch.distributed as dist

from .._errors import MismatchError
from .model import Group

_PIECE = 64 << 20  # bytes at a time, since under NCCL they pass through the GPU's memory
_dist: Any = dist  # for what PyTorch 1 lacks


def _portable(error: Exception) -> tuple[type[Exception], str]:
    """With the nearest class that any rank can make from a text alone."""
    for kind in type(error).__mro__:
        with contextlib.suppress(TypeError):
            if kind.__module__.startswith(("builtins", "gradweave")):
                return type(kind("")), str(error)
    return RuntimeError, str(error)


class Ranks:
    """A rank's syncs reach only some of the others, so they agree on the rest through PyTorch.

    It makes no process group, since PyTorch numbers those alike only if all ranks make each.
    """

    def __init__(self, groups: list[Group]) -> None:
        meshes = (shard.tensor.device_mesh for group in groups for shard in group.shards)
        mesh = max(meshes, key=lambda mesh: mesh.size())
        self.members = tuple(range(dist.get_world_size()))
        # A value reaches all ranks through these groups in turn. Each comes with its first rank.
        self._hops: list[tuple[Any, int]] = [(dist.group.WORLD, 0)]
        if mesh.size() < len(self.members):
            grid, own = mesh.mesh, mesh.get_coordinate()
            self.members = tuple(grid.flatten().tolist())
            self._hops = [
                (mesh.get_group(dim), int(grid[(*own[:dim], 0, *own[dim + 1 :])]))
                for dim in range(mesh.ndim)
            ]
        self.rank, self.size = self.members.index(dist.get_rank()), len(self.members)
        self._device = groups[0].device

    def gather(self, value: object) -> list[Any]:
        known = {self.rank: value}
        for group, _ in self._hops:
            parts: list[Any] = [None] * group.size()
            dist.all_gather_object(parts, known, group=group)
            known = {rank: each for part in parts for rank, each in part.items()}
        return [known[rank] for rank in range(self.size)]

    def all(self, holds: bool) -> bool:
        """Cheap enough for each step."""
        least = torch.tensor(int(holds), device=self._device)
        for group, _ in self._hops:
            dist.all_reduce(least, dist.ReduceOp.MIN, group)
        return bool(least)

    def check_same(self, what: str, value: object) -> None:
        values = self.gather(value)
        for rank, other in zip(self.members, values, strict=True):
            if other != values[0]:
                raise MismatchError(
                    f"ranks disagree on {what}: rank {self.members[0]} has {values[0]!r}, and "
                    f"rank {rank} has {other!r}"
                )

    @contextlib.contextmanager
    def together(self) -> Iterator[None]:
        """Raises on all ranks what the block raises on any."""
        try:
            yield
        except Exception as error:
            self.gather(_portable(error))
            raise
        for rank, failure in zip(self.members, self.gather(None), strict=True):
            if failure is not None:
                kind, text = failure
                raise kind(f"on rank {rank}: {text}")

    def broadcast(self, value: object) -> Any:
        """From the first rank."""
        values = [value]
        for group, first in self._hops:
            dist.broadcast_object_list(values, first, group)
        return values[0]

    def move(self, data: bytes, source: int, target: int) -> bytes:
        """Returns the source's `data` on the target. Other ranks take no part."""
        if source == target or self.rank not in (source, target):
            return data
        if self.rank == source:
            for start in [*range(0, len(data), _PIECE), len(data)]:  # the last is empty
                piece = data[start : start + _PIECE]
                _dist.send_object_list([piece], self.members[target])
            return b""
        pieces: list[bytes] = []
        while not pieces or pieces[-1]:
            received = [b""]
            _dist.recv_object_list(received, self.members[source])
            pieces += received
        return b"".join(pieces)
