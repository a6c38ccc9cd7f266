"""All ranks that have a part of a model, over all dimensions of its meshes."""

import contextlib
from collections.abc import Iterator
from typing import Any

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
    """A rank's syncs reach only some of the others, so they agree on the rest through PyTorch."""

    def __init__(self, groups: list[Group]) -> None:
        meshes = {shard.tensor.device_mesh for group in groups for shard in group.shards}
        self._members = sorted({rank for mesh in meshes for rank in mesh.mesh.flatten().tolist()})
        self.rank, self.size = self._members.index(dist.get_rank()), len(self._members)
        self.group: Any = dist.group.WORLD
        if self.size < dist.get_world_size():
            self.group = _dist.new_group(self._members, use_local_synchronization=True)

    def gather(self, value: object) -> list[Any]:
        values: list[Any] = [None] * self.size
        dist.all_gather_object(values, value, group=self.group)
        return values

    def check_same(self, what: str, value: object) -> None:
        values = self.gather(value)
        for rank, other in zip(self._members, values, strict=True):
            if other != values[0]:
                raise MismatchError(
                    f"ranks disagree on {what}: rank {self._members[0]} has {values[0]!r}, and "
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
        for rank, failure in zip(self._members, self.gather(None), strict=True):
            if failure is not None:
                kind, text = failure
                raise kind(f"on rank {rank}: {text}")

    def broadcast(self, value: object) -> Any:
        """From the first rank."""
        values = [value]
        dist.broadcast_object_list(values, self._members[0], self.group)
        return values[0]

    def move(self, data: bytes, source: int, target: int) -> bytes:
        """Returns the source's `data` on the target. Other ranks take no part."""
        if source == target or self.rank not in (source, target):
            return data
        if self.rank == source:
            for start in [*range(0, len(data), _PIECE), len(data)]:  # the last is empty
                piece = data[start : start + _PIECE]
                _dist.send_object_list([piece], self._members[target], self.group)
            return b""
        pieces: list[bytes] = []
        while not pieces or pieces[-1]:
            received = [b""]
            _dist.recv_object_list(received, self._members[source], self.group)
            pieces += received
        return b"".join(pieces)
