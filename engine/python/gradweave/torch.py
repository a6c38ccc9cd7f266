"""Gradweave as the gradient exchange of DistributedDataParallel and of fully_shard."""

import os
import socket
from collections.abc import Iterable, Mapping
from datetime import timedelta
from typing import Any

import numpy as np
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.optim import Optimizer

from . import _process
from ._collectives import broadcast
from ._ddp.groups import working_world
from ._ddp.hook import DdpHook
from ._ddp.model import unwrap
from ._ddp.scaler import Scaler
from ._engine import Engine, world
from ._frameworks import accelerate
from ._frameworks.alone import IdleHook, is_alone
from ._fsdp.hook import ShardedHook
from ._fsdp.model import is_sharded
from ._hook import Hook
from ._native import lib

__all__ = ["Hook", "attach", "init_process_group"]

_own_port = ""  # the MASTER_PORT that an earlier call chose, whose store may still listen


def attach(
    model: nn.Module,
    options: str = "",
    *,
    optimizer: Optimizer | Iterable[Optimizer] | None = None,
    scaler: Scaler | None = None,
    overrides: Mapping[str, str] | None = None,
    engine: Engine | None = None,
) -> Hook:
    """Has Gradweave average the gradients of a model, compiled or not. Collective, between steps.

    The model is a DDP, or one to which fully_shard has been applied. `options` are a sync's. With
    "period", the ranks of a DDP exchange weights instead, once in that many steps of the optimizer.
    `overrides` gives some parameters their own options, by their names in the model or a DDP's
    `module`, less what torch.compile and activation checkpointing add.

    `optimizer`, one or several, serves "staleness" and "period"; those of torch.optim are found
    without it. `scaler` is for a loss scale of your own; a GradScaler is found without it. `engine`
    must have the ranks that exchange: the model's process group, or with hybrid sharding the
    replicas. The state of models that all ranks have dropped is freed here.

    If Accelerate has prepared the model, its save_state(), load_state() and log() include the hook.
    """
    if is_prepared := accelerate.is_prepared(model):
        if is_alone(model):
            return IdleHook(options)
        optimizer = accelerate.plain_optimizers(optimizer)
    hook: Hook
    if isinstance(inner := unwrap(model), DistributedDataParallel):
        hook = DdpHook(inner, options, optimizer, scaler, overrides or {}, engine)
    elif is_sharded(inner):
        hook = ShardedHook(inner, options, scaler, overrides or {}, engine)
    else:
        with (engine or world())._checking():
            raise TypeError(
                f"model is a {type(inner).__name__}, not a DistributedDataParallel or a module "
                "that fully_shard has sharded"
            )
    if is_prepared:
        accelerate.follow(hook, model, options, (overrides or {}).values())
    return hook


def _place_of(engine: Engine) -> dict[str, str]:
    topology = lib.gw_engine_topology(engine._handle)
    hosts = [lib.gw_topology_host(topology, rank) for rank in range(engine.size)]
    return {
        "RANK": str(engine.rank),
        "WORLD_SIZE": str(engine.size),
        "LOCAL_RANK": str(engine.local_rank),
        "LOCAL_WORLD_SIZE": str(hosts.count(hosts[engine.rank])),
        "GROUP_RANK": str(list(dict.fromkeys(hosts)).index(hosts[engine.rank])),
        "GROUP_WORLD_SIZE": str(engine._hosts),
    }


def init_process_group(
    backend: str = "gloo", *, timeout: timedelta = timedelta(minutes=30)
) -> None:
    """Sets up torch.distributed with the job's ranks, under any launcher. Collective.

    Rank 0 listens on MASTER_PORT or any free port, and is reached by MASTER_ADDR or its name. The
    environment gets torchrun's variables, from which frameworks learn their place in the job.
    """
    global _own_port
    engine = working_world()
    if engine.size > 1 and not _process.uses_mpi():
        for name, value in _place_of(engine).items():
            os.environ.setdefault(name, value)
        dist.init_process_group(backend, timeout=timeout)
        return

    is_free = os.environ.get("MASTER_PORT", _own_port) == _own_port
    meeting: Any = np.zeros((), [("port", np.int32), ("host", "S256")])
    if engine.rank == 0:
        # Not "localhost": a bare container cannot resolve it, and the store would keep trying.
        own_name = "127.0.0.1" if engine._hosts == 1 else socket.gethostname()
        host = os.environ.get("MASTER_ADDR", own_name)
        port = 0 if is_free else int(os.environ["MASTER_PORT"])
        store = dist.TCPStore(host, port, engine.size, True, timeout, wait_for_workers=False)
        meeting[()] = store.port, host.encode()
    broadcast(meeting)
    port, name = meeting.item()
    _own_port = str(port) if is_free else ""
    os.environ.update(_place_of(engine), MASTER_ADDR=name.decode(), MASTER_PORT=str(port))
    if engine.rank != 0:
        store = dist.TCPStore(name.decode(), port, engine.size, False, timeout)
    dist.init_process_group(
        backend, store=store, rank=engine.rank, world_size=engine.size, timeout=timeout
    )
