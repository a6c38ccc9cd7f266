"""A rank's state, as state_dict() has it.

Its syncs' images suit only the mesh that they were made on. On another, new syncs start afresh,
which is right unless something is owed.
"""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from .._arguments import type_name
from .._errors import MismatchError
from .ranks import Ranks
from .unit import Unit

FORMAT = "gradweave.sharded"


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:16]


def names_of(units: list[Unit]) -> list[str]:
    return sorted(shard.name for unit in units for shard in unit.group.shards)


def check_names(saved: list[str], units: list[Unit]) -> None:
    names = names_of(units)
    if name := min(set(saved) ^ set(names), default=None):
        has, lacks = ("model", "checkpoint") if name in names else ("checkpoint", "model")
        raise MismatchError(f"the {has} has the parameter {name!r}, but the {lacks} does not")


def layout_of(units: list[Unit], ranks: Ranks) -> str:
    """A hash of all that decides what this rank's syncs hold."""
    groups = [
        [group.scatters, group.process_group.size()]
        + [[shard.name, shard.dim, *shard.padded] for shard in group.shards]
        for group in (unit.group for unit in units)
    ]
    return digest([ranks.size, groups])


def export(units: list[Unit], ranks: Ranks, steps: int) -> tuple[Tensor, dict[str, Tensor]]:
    """A description in JSON, and the tensors. Local."""
    tensors: dict[str, Tensor] = {}
    syncs: dict[int, object] = {}
    for number, unit in enumerate(units):
        if (sync := unit.sync) is not None:
            names = [shard.name for shard in unit.shards]
            syncs[number] = {"names": names, "type": type_name(sync.dtype), "owes": sync.owes}
            tensors[f"unit {number}"] = sync.export_state()
        for shard, values in unit.deferred.items():
            tensors[f"deferred {shard.name}"] = values.to("cpu", copy=True)
    facts = {
        "format": FORMAT,
        "rank": ranks.rank,
        "steps": steps,
        "names": names_of(units),
        "layout": layout_of(units, ranks),
        "owes": steps > 0 and any(unit.owes for unit in units),
        "syncs": syncs,
    }
    return torch.frombuffer(bytearray(json.dumps(facts).encode()), dtype=torch.uint8), tensors


@dataclass
class State:
    facts: dict[str, Any]
    tensors: Mapping[str, Tensor]

    @classmethod
    def parse(cls, exported: object) -> "State":
        match exported:
            case (Tensor(dtype=torch.uint8) as text, Mapping() as tensors):
                facts = text.cpu().numpy().tobytes()
                if facts.startswith(f'{{"format": "{FORMAT}"'.encode()):
                    return cls(json.loads(facts), tensors)
        raise ValueError("the state is not one that a fully_shard model's hook has returned")

    def fits(self, units: list[Unit], ranks: Ranks) -> bool:
        """Whether this rank can take its images. Raises if it must, and cannot."""
        check_names(self.facts["names"], units)
        fits = self.facts["layout"] == layout_of(units, ranks)
        if self.facts["owes"] and not (fits and self.facts["rank"] == ranks.rank):
            raise MismatchError(
                f"rank {ranks.rank} was given the residuals of rank {self.facts['rank']}"
                f"{'' if fits else ' of another mesh'}; give each rank its own state, or use save "
                "and load, whose one file has every rank's and suits any mesh"
            )
        return bool(fits)

    def restore(self, number: int, unit: Unit) -> None:
        """Collective. Opens a new unit with its saved state."""
        if (saved := self.facts["syncs"].get(str(number))) is not None:
            unit.open(saved["names"], getattr(torch, saved["type"]))
        for shard in unit.group.shards:
            if (values := self.tensors.get(f"deferred {shard.name}")) is not None:
                unit.deferred[shard] = values.clone()
        if (sync := unit.sync) is not None:
            with sync._checking():
                image = self.tensors[f"unit {number}"].cpu().contiguous().numpy()
            sync.import_state(image)
            unit.scale = sync.scale
            if saved["owes"] and not sync.owes:
                unit.defer_residuals(sync)
