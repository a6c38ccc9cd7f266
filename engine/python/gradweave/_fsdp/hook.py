"""The hook of a fully_shard model."""

import contextlib
from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any

import torch
import torch.distributed as dist
from torch import nn

from .._arguments import FilePath
from .._collectives import Audit
from .._ddp import groups
from .._ddp.keys import key_for
from .._ddp.model import plain_name
from .._ddp.passes import check_thread_level, uses_threads
from .._ddp.scaler import Scaler
from .._engine import Engine
from .._errors import Error, StateError
from .._hook import Hook
from . import files
from .model import Group, Shard, groups_of
from .passes import Passes
from .ranks import Ranks
from .resources import Resources
from .state import State, check_names, digest, export, layout_of
from .sync import UnitSync, check_options
from .unit import Unit


class ShardedHook(Hook):
    def __init__(
        self,
        model: nn.Module,
        options: str,
        scaler: Scaler | None,
        overrides: Mapping[str, str],
        engine: Engine | None,
    ) -> None:
        self._groups = groups_of(model)
        self._ranks = ranks = Ranks(self._groups)
        self._options, self._resources = options, Resources()
        self._shards = {
            name: (group, shard)
            for group in self._groups
            for shard in group.shards
            for name in shard.names
        }
        device = self._groups[0].device
        with ranks.together():
            self._overrides = self._by_parameter(overrides)
            for each in (options, *overrides.values()):
                check_options(each)
            if uses_threads():
                check_thread_level([nn.Parameter(torch.empty(0, device=device))])
            for group in self._groups:
                group.check_free()
                if engine is not None:
                    groups.check_size(engine, group.process_group)
                    if engine.rank != group.process_group.rank():
                        raise ValueError("the engine numbers its ranks otherwise than the mesh")
        ranks.check_same("the hash of the parameters' names", digest(sorted(self._shards)))

        with contextlib.ExitStack() as on_failure:
            on_failure.callback(self._resources.close)
            with ranks.together():
                self._open_engines(engine)
            self._passes = Passes(ranks, scaler, self)
            self._replace_units(self._open_afresh)
            self._resources.register(self, ranks)
            for group in self._groups:
                group.install(self._passes, self._resources.engines)
            on_failure.pop_all()

    def _open_engines(self, given: Engine | None) -> None:
        resources = self._resources
        for group in self._groups:
            if given is not None and group.process_group not in resources.engines:
                groups.check_members(given, group.process_group, f"timeout={group.timeout()}")
                resources.engines[group.process_group] = given
            for process_group in filter(None, (group.process_group, group.replica_on_cpus)):
                resources.open_engine(process_group, group.device, self._options)

    def _find(self, name: str) -> tuple[Group, Shard]:
        if not isinstance(name, str) or plain_name(name) not in self._shards:
            raise KeyError(f"fully_shard manages no parameter {name!r} of the model")
        return self._shards[plain_name(name)]

    def _by_parameter(self, overrides: Mapping[str, str]) -> dict[str, str]:
        try:
            found = {self._find(name)[1].name: own for name, own in overrides.items()}
        except KeyError as error:
            raise ValueError(f"in overrides: {error.args[0]}") from None
        # Tensor parallelism has copies of some parameters, whose gradients go through different
        # syncs. With other coding errors they would drift apart.
        for group, shard in self._shards.values():
            if shard.distinct_shards * group.replicas < self._ranks.size:
                found[shard.name] = "codec=none"
        return found

    def _open_sync(self, group: Group, shards: list[Shard], dtype: torch.dtype) -> UnitSync:
        engine = self._resources.engines[group.process_group]
        sync = UnitSync(group, shards, dtype, self._options, self._overrides, engine)
        self._resources.syncs.append(sync)
        return sync

    def _open_afresh(self, _: int, unit: Unit) -> None:
        with self._ranks.together():
            unit.open()

    @torch.inference_mode(False)
    def _replace_units(self, open_unit: Callable[[int, Unit], None]) -> None:
        """Collective. The new units are made beside the old, so a failure changes nothing."""
        units = spare = {group: Unit(group, self._open_sync) for group in self._groups}
        try:
            for number, unit in enumerate(units.values()):
                open_unit(number, unit)
            spare, self._passes.units = self._passes.units, units
        finally:
            for unit in spare.values():
                unit.close()

    def _open_units(self) -> list[Unit]:
        if not self._passes.units:
            raise StateError("the hook is closed")
        return list(self._passes.units.values())

    def _settled_units(self) -> list[Unit]:
        """Collective. Under set_is_last_backward(False), a pass is still open."""
        units = self._open_units()
        self._passes.end_pass()
        return units

    def _unit_of(self, name: str) -> tuple[Unit, Shard]:
        self._settled_units()
        with self._ranks.together():
            group, shard = self._find(name)
        self._ranks.check_same("the parameter", shard.name)
        return self._passes.units[group], shard

    def residual(self, name: str) -> torch.Tensor:
        unit, shard = self._unit_of(name)
        return shard.gather(unit.owed(shard).mul(unit.scale))

    def audit(self, name: str) -> Audit:
        unit, shard = self._unit_of(name)
        if unit.sync is None or shard not in unit.shards:
            raise KeyError(f"the parameter {name!r} is frozen")
        return unit.sync.audit(shard.name)

    def synchronize(self) -> None:
        self._settled_units()

    def drain(self) -> bool:
        self._settled_units()
        return False

    def save(self, path: FilePath) -> None:
        files.save(path, self._settled_units(), self._ranks, self._passes.steps)

    def load(self, path: FilePath) -> None:
        units, ranks = self._settled_units(), self._ranks
        with contextlib.ExitStack() as stack:
            file = files.File(path, ranks, stack)
            check_names(file.manifest["names"], units)
            if file.manifest["layouts"] == ranks.gather(layout_of(units, ranks)):
                self._load(file.own_state())
            else:
                self._replace_units(lambda _, unit: file.restore_owed(unit))
                self._passes.steps = file.manifest["steps"]

    def state_dict(self) -> dict[str, Any]:
        self._passes.finish_steps()
        exported = export(self._open_units(), self._ranks, self._passes.steps)
        return {key_for(dist.get_rank()): exported}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        values = list(state.values()) if isinstance(state, Mapping) else []
        self._load(values[0] if len(values) == 1 else None)

    def _load(self, exported: object) -> None:
        units, ranks = self._settled_units(), self._ranks
        with ranks.together():
            state = State.parse(exported)
            fits = state.fits(units, ranks)
        ranks.check_same("the step of the state", state.facts["steps"])

        def restore(number: int, unit: Unit) -> None:
            with ranks.together():
                state.restore(number, unit)

        self._replace_units(restore if ranks.all(fits) else self._open_afresh)
        self._passes.steps = state.facts["steps"]

    def counters(self) -> dict[str, int]:
        self._open_units()
        passes, total = self._passes, Counter[str]()
        for sync in self._resources.syncs:
            total.update(sync.counters())
        return dict(total) | {"steps": passes.steps, "nonfinite_steps": passes.nonfinite_steps}

    def close(self) -> None:
        if not self._passes.units:
            return
        with contextlib.suppress(Error):
            self._passes.finish_steps()
        self._passes.units = {}
        for group in self._groups:
            group.uninstall()
        self._resources.close()
