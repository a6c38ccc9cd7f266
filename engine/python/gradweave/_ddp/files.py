"""A sync's checkpoint, with the hook's notes. See doc/checkpoints.md for the format.

The only text of a caller's that a checkpoint keeps is a tensor's layout, so the notes follow that
of the first parameter.
"""

import contextlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np

from .._arguments import FilePath, text
from .._collectives import broadcast
from .._layout import order_of, spell_order
from .._native import ffi, lib
from .model import Model, plain_name
from .sync import BucketSync

_SEPARATOR = "; "


@contextlib.contextmanager
def _noted(sync: BucketSync, model: Model, notes: dict[str, str]) -> Iterator[None]:
    """`notes` are by the parameters' names."""
    orders = {i: order_of(model.parameters[i]) for i, n in enumerate(model.names) if n in notes}
    for index, order in orders.items():
        layout = spell_order(order) + _SEPARATOR + notes[model.names[index]]
        sync._call(lib.gw_sync_set_layout, index, text(layout))
    try:
        yield
    finally:
        for index, order in orders.items():
            sync._set_order(index, order)


def save(sync: BucketSync, model: Model, path: FilePath, notes: dict[str, Any]) -> None:
    with _noted(sync, model, dict.fromkeys(model.names[:1], json.dumps(notes)) if notes else {}):
        sync.save(path)


def _saved_layouts(path: FilePath) -> dict[str, str]:
    """By the tensors' names; none for a bad file, of which the load will say what is wrong."""
    with contextlib.suppress(Exception):
        if Path(path).is_file():
            with Path(path).open("rb") as file:
                header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
            tensors = json.loads(header["__metadata__"]["tensors"]).items()
            return {unquote(name): str(facts.get("layout", "")) for name, facts in tensors}
    return {}


def _from_rank_0(sync: BucketSync, value: object) -> Any:
    listed = np.array(bytearray(json.dumps(value).encode()), np.uint8)
    size = broadcast(np.array(listed.size), options=sync.timeout, engine=sync._engine)
    listed.resize(size, refcheck=False)
    return json.loads(broadcast(listed, options=sync.timeout, engine=sync._engine).tobytes())


def load(sync: BucketSync, model: Model, path: FilePath) -> dict[str, Any]:
    """Returns the notes. It also takes files of release 0.1.0, whose names have wrappers' parts."""
    layouts = _from_rank_0(sync, _saved_layouts(path) if sync._engine.rank == 0 else None)
    saved = {plain_name(name): name for name in layouts}
    notes = {
        plain_name(name): layout.partition(_SEPARATOR)[2]
        for name, layout in layouts.items()
        if _SEPARATOR in layout
    }
    with sync._checking():
        names = [ffi.new("char[]", text(saved.get(name, name))) for name in model.names]
    with _noted(sync, model, notes):
        sync._call_on_file(lib.gw_sync_load_as, path, [*names, ffi.NULL])
    return json.loads(next(iter(notes.values()), "{}"))
