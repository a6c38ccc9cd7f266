"""All ranks' states in one file, which only the first rank touches, one entry at a time.

It is a ZIP archive. `manifest` is JSON, `rank N` is that rank's state, and `owed N` is all that the
gradients of the manifest's N-th owed parameter lack, unsharded. The last two are from torch.save().
"""

import contextlib
import io
import json
import os
import uuid
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from .._arguments import FilePath
from .._errors import FileError, FormatError, MismatchError
from . import state
from .ranks import Ranks
from .unit import Unit

_VERSION = 1


def _to_bytes(value: object) -> bytes:
    buffer = io.BytesIO()
    torch.save(value, buffer)
    return buffer.getvalue()


def _from_bytes(data: bytes) -> Any:
    return torch.load(io.BytesIO(data), weights_only=True)


@contextlib.contextmanager
def _using(path: FilePath, ranks: Ranks) -> Iterator[None]:
    """Gives all ranks the errors that a sync's checkpoint has."""
    with ranks.together():
        try:
            yield
        except OSError as error:
            raise FileError(f"cannot use {os.fspath(path)!r}: {error.strerror}") from None
        except (zipfile.BadZipFile, KeyError, json.JSONDecodeError) as error:
            raise FormatError(
                f"{os.fspath(path)!r} is damaged, or not the checkpoint of a fully_shard model's "
                f"hook: {error}"
            ) from None


@contextlib.contextmanager
def _replacing(path: FilePath) -> Iterator[zipfile.ZipFile]:
    """The file is replaced atomically, and only if the block succeeds."""
    target = Path(path).resolve()
    partial = target.with_name(f".{target.name}.partial-{uuid.uuid4().hex}")
    try:
        with partial.open("xb") as file:
            with zipfile.ZipFile(file, "w") as archive:
                yield archive
            file.flush()
            os.fsync(file.fileno())
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


def save(path: FilePath, units: list[Unit], ranks: Ranks, steps: int) -> None:
    owing = [
        (unit, shard)
        for unit in units
        for shard in unit.group.shards
        if unit.owes and (shard in unit.shards or shard in unit.deferred)
    ]
    manifest = {
        "format": state.FORMAT,
        "version": _VERSION,
        "steps": steps,
        "names": state.names_of(units),
        "layouts": ranks.gather(state.layout_of(units, ranks)),
        "owed": [shard.name for _, shard in owing],
    }
    with contextlib.ExitStack() as stack:
        with _using(path, ranks):
            own = _to_bytes(state.export(units, ranks, steps))
            archive = stack.enter_context(_replacing(path)) if ranks.rank == 0 else None

        def write(name: str, data: bytes) -> None:
            with _using(path, ranks):
                if archive is not None:
                    archive.writestr(name, data)

        write("manifest", json.dumps(manifest).encode())
        for rank in range(ranks.size):
            write(f"rank {rank}", ranks.move(own, rank, 0))
        for number, (unit, shard) in enumerate(owing):
            whole = shard.gather(unit.owed(shard))
            write(f"owed {number}", _to_bytes(whole) if archive is not None else b"")
        with _using(path, ranks):
            stack.close()


class File:
    """One that is being loaded, and stays open as long as `stack`. Its methods are collective."""

    def __init__(self, path: FilePath, ranks: Ranks, stack: contextlib.ExitStack) -> None:
        self._path, self._ranks = path, ranks
        with _using(path, ranks):
            self._archive = stack.enter_context(zipfile.ZipFile(path)) if ranks.rank == 0 else None
        manifest = ranks.broadcast(self._read("manifest"))
        with _using(path, ranks):
            self.manifest = json.loads(manifest)
            if (self.manifest["format"], self.manifest["version"]) != (state.FORMAT, _VERSION):
                raise KeyError("it has another format or version")
        self._owed = {name: f"owed {number}" for number, name in enumerate(self.manifest["owed"])}

    def _read(self, name: str) -> bytes:
        with _using(self._path, self._ranks):
            return b"" if self._archive is None else self._archive.read(name)

    def own_state(self) -> object:
        ranks = self._ranks
        for rank in range(ranks.size):
            data = ranks.move(self._read(f"rank {rank}"), 0, rank)
            if rank == ranks.rank:
                own = data
        with ranks.together():
            return _from_bytes(own)

    def restore_owed(self, unit: Unit) -> None:
        """Opens a new unit, which owes what its parameters did on the file's mesh."""
        for shard in unit.group.shards:
            if shard.name in self._owed:
                whole = _from_bytes(self._ranks.broadcast(self._read(self._owed[shard.name])))
                if whole.shape != shard.tensor.shape:
                    raise MismatchError(f"{shard.name!r} has another shape in the checkpoint")
                unit.deferred[shard] = shard.cut(whole)
        with self._ranks.together():
            unit.open()
            unit.feed_back_deferred()
