"""A table in a state_dict(), and in torch.distributed.checkpoint.

The latter keeps one rank's value of a key that all ranks have, so a shard has its rank in its key.
It also loads only the keys that it is asked for, at the sizes that they have now. So its planner is
wrapped, to ask for this rank's share of the shards that were saved.
"""

import functools
import re
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from .._collectives import barrier
from .._errors import MismatchError
from .._parts import allgather
from .._table import Table

_SHARD = re.compile(r"shard (\d+) of (\d+)")
_SLICE_BYTES = 64 << 20


def export(table: Table) -> dict[str, torch.Tensor]:
    if (module := sys.modules.get("torch.distributed.checkpoint.default_planner")) is not None:
        _wrap_planner(module.DefaultLoadPlanner)
    engine = table._engine
    return {f"shard {engine.rank} of {engine.size}": torch.from_numpy(table.export_state())}


def export_all(table: Table) -> torch.Tensor:
    """Collective. All shards, each after its size, in one tensor, as safetensors needs."""
    engine, shard = table._engine, table.export_state()
    own = np.concatenate([np.array([shard.size], "<u8").view(np.uint8), shard])
    counts = allgather(np.array([own.size]), engine=engine).tolist()
    return torch.from_numpy(allgather(own, counts=counts, engine=engine))


def _share_of(everything: torch.Tensor, rank: int, ranks: int) -> dict[str, torch.Tensor]:
    """This rank's share of what export_all() gave."""
    shards, rest = [], everything
    while len(rest):
        end = 8 + int.from_bytes(bytes(rest[:8].tolist()), "little")
        if end > len(rest):
            raise ValueError("the table's state is cut short")
        shards.append(rest[8:end])
        rest = rest[end:]
    named = [(f"shard {n} of {len(shards)}", shard) for n, shard in enumerate(shards)]
    return dict(named[rank::ranks] or named[-1:])


def _is_state(value: object) -> bool:
    if not (isinstance(value, Mapping) and value):
        return False
    return all(_SHARD.fullmatch(str(k)) and torch.is_tensor(v) for k, v in value.items())


def restore(table: Table, state: Any, capacity: float) -> None:
    """Collective. Takes what export() or export_all() gave, or the weight of an nn.Embedding."""
    with table._engine._lock:
        with table._checking():
            if torch.is_tensor(state) and (state.dtype, state.dim()) == (torch.uint8, 1):
                state = _share_of(state, table._engine.rank, table._engine.size)
            is_weight = isinstance(state, torch.Tensor)
            if is_weight and (state.shape[1:] != (table.dim,) or not state.isfinite().all()):
                raise ValueError(f"a weight must have finite rows of {table.dim} values")
            if is_weight and len(state) > capacity:
                raise ValueError(f"the weight has {len(state)} rows, more than the capacity")
            if not (is_weight or _is_state(state)):
                raise ValueError("the state is not one that a table's state_dict() has returned")
        table._engine._expect_same({"the rows of the weight": len(state) if is_weight else None})
        barrier(engine=table._engine)
    if is_weight:
        return _restore_weight(table, state.detach())
    try:
        return table.import_state([shard.cpu().numpy() for shard in state.values()])
    except MismatchError as error:
        if "no rank has" in str(error):
            error.args = (
                f"{error}. A state_dict() has only its own rank's rows: save every rank's, as "
                "torch.distributed.checkpoint does, or call the module's save() on all ranks",
            )
        raise


def _restore_weight(table: Table, weight: torch.Tensor) -> None:
    """Row i goes under the key i. All ranks have the same rows, and each sends a share."""
    engine, most = table._engine, _SLICE_BYTES // 4 // table.dim
    table.erase(table.export()[0])
    for first in range(0, len(weight), most * engine.size):
        start = first + most * engine.rank
        rows = weight[start : start + most].to("cpu", torch.float32)
        table.insert(np.arange(start, start + len(rows)), rows)


def _ask_for_saved_shards(state: Any, saved: Mapping[str, Any], prefix: str = "") -> None:
    if _is_state(state):
        rank, ranks = map(int, re.findall(r"\d+", next(iter(state))))
        keys = [key.removeprefix(prefix) for key in saved if key.startswith(prefix)]
        if keys := sorted(filter(_SHARD.fullmatch, keys)):
            state.clear()
            for key in keys[rank::ranks] or [keys[rank % len(keys)]]:
                state[key] = torch.empty(saved[prefix + key].size, dtype=torch.uint8, device="cpu")
    elif isinstance(state, Mapping | list):
        for name, value in state.items() if isinstance(state, Mapping) else enumerate(state):
            _ask_for_saved_shards(value, saved, f"{prefix}{name}.")


@functools.cache
def _wrap_planner(kind: Any) -> None:
    plain = kind.set_up_planner

    @functools.wraps(plain)
    def set_up_planner(
        planner: Any, state_dict: Any, metadata: Any = None, *args: Any, **kwargs: Any
    ) -> None:
        _ask_for_saved_shards(state_dict, getattr(metadata, "state_dict_metadata", {}))
        plain(planner, state_dict, metadata, *args, **kwargs)

    kind.set_up_planner = set_up_planner
