"""The engine of a process group, and the freeing of what dropped models leave behind."""

import contextlib
import functools
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import torch.distributed as dist

from .. import _process, _store
from .._collectives import allreduce, forget
from .._engine import Engine, world_by
from .._errors import Error, MismatchError
from .._native import lib
from .._parts import allgather
from .model import group_timeout

# By the ranks that share them: each hook, and what frees its state.
_attached: dict[frozenset[int], list[tuple[weakref.ref[Any], Callable[[], None]]]] = {}


def members(group: Any) -> frozenset[int]:
    size = dist.get_world_size(group)
    if group is dist.group.WORLD:
        return frozenset(range(size))
    return frozenset(dist.get_global_rank(group, rank) for rank in range(size))


def working_world(make: Callable[[], Engine] = Engine) -> Engine:
    """world(), made anew if it has failed: a job may catch a timeout, and start over."""
    if world_by(make)._has_failed():
        with contextlib.suppress(Error):
            world_by(make).close()
    return world_by(make)


def engine_for(
    group: Any, device: torch.device, options: str = "", *, in_order: bool = False
) -> tuple[Engine, bool]:
    """An engine of the group's ranks, and whether it is new and the caller's to close.

    A program keeps its order of collectives only within a group, so groups share no engine. The
    world may number its ranks otherwise than PyTorch, unless the engine is to be `in_order`.
    """
    is_world = group is dist.group.WORLD
    seconds = _store.timeout_in(options) or group_timeout(group, device)

    def suits(world: Engine) -> bool:
        if world.size != dist.get_world_size():
            return False
        return not in_order or _is_in_order(world, f"timeout={seconds}")

    if not _process.uses_mpi(all_call=is_world):
        at = _store.of_group(group, seconds)
        make = functools.partial(Engine._of, at.join, at.rank)
        if is_world and suits(working_world(make)):
            return working_world(make), False
        return make(), True

    mpi = lib.gw_py_mpi_state()
    if is_world and mpi.size == dist.get_world_size() and suits(working_world()):
        return working_world(), False
    own = torch.tensor([mpi.rank], device=device)
    members = [torch.empty_like(own) for _ in range(dist.get_world_size(group))]
    dist.all_gather(members, own, group=group)
    ranks = [int(rank) for rank in members]

    def create(_: object, made: Any) -> int:
        return lib.gw_py_engine_create_among(ranks, len(ranks), made)

    return Engine._of(create, ranks.index(mpi.rank)), True


def _is_in_order(world: Engine, timeout: str) -> bool:
    ranks = allgather(np.array([dist.get_rank()]), timeout, engine=world)
    return bool((ranks == np.arange(world.size)).all())


def check_size(engine: Engine, group: Any) -> None:
    if engine.size != (processes := dist.get_world_size(group)):
        raise MismatchError(
            f"the model's process group has {processes} ranks, but the engine has {engine.size}; "
            "leave out engine="
        )


def check_members(engine: Engine, group: Any, timeout: str) -> None:
    """Collective. An engine of other ranks would average the wrong gradients in silence."""
    own = np.array([[dist.get_rank(), hash(members(group))]])
    ranks, groups = allgather(own, timeout, engine=engine).T.tolist()
    if set(groups) != {hash(frozenset(ranks))}:
        raise MismatchError(
            f"the engine has the ranks {ranks}, which are not those of the "
            "model's process group; leave out engine="
        )


def register(
    hook: object, free: Callable[[], None], engine: Engine, group: Any, timeout: str
) -> None:
    """Collective. Records a new hook, and frees the earlier ones that all ranks have dropped.

    Freeing is collective and the garbage collector is not, so a job that trains one model after
    another frees them here.
    """
    hooks = _attached.setdefault(members(group), [])
    if hooks:
        held = np.array([earlier() is not None for earlier, _ in hooks])
        allreduce("hooks in use", held, f"op=max {timeout}", engine=engine)
        forget("hooks in use", engine=engine)
        for (_, free_earlier), is_held in zip(hooks, held, strict=True):
            if not is_held:
                free_earlier()
        hooks[:] = [entry for entry, is_held in zip(hooks, held, strict=True) if is_held]
    hooks.append((weakref.ref(hook), free))
