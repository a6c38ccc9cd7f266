"""Loads a hook's checkpoint, whose names in release 0.1.0 have the parts that wrappers add."""

import contextlib
import json
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np

from .._arguments import FilePath, text
from .._collectives import broadcast
from .._native import ffi, lib
from .model import Model, plain_name
from .sync import BucketSync


def _saved_names(path: FilePath) -> list[str]:
    """Empty for a bad file, of which the load will say what is wrong. See doc/checkpoints.md."""
    with contextlib.suppress(Exception):
        if Path(path).is_file():
            with Path(path).open("rb") as file:
                header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
            return list(map(unquote, json.loads(header["__metadata__"]["tensors"])))
    return []


def _from_rank_0(sync: BucketSync, value: object) -> Any:
    listed = np.array(bytearray(json.dumps(value).encode()), np.uint8)
    size = broadcast(np.array(listed.size), options=sync.timeout, engine=sync._engine)
    listed.resize(size, refcheck=False)
    return json.loads(broadcast(listed, options=sync.timeout, engine=sync._engine).tobytes())


def load(sync: BucketSync, model: Model, path: FilePath) -> None:
    listed = _from_rank_0(sync, _saved_names(path) if sync._engine.rank == 0 else None)
    saved = {plain_name(name): name for name in listed}
    with sync._checking():
        names = [ffi.new("char[]", text(saved.get(name, name))) for name in model.names]
    sync._call_on_file(lib.gw_sync_load_as, path, [*names, ffi.NULL])
