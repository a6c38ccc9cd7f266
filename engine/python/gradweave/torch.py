"""Gradweave as the communication hook of DistributedDataParallel."""

import os
import socket
from collections.abc import Mapping
from datetime import timedelta
from typing import Any

import numpy as np
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

from . import _process
from ._collectives import broadcast
from ._engine import Engine, world
from ._errors import failure
from ._hook import Hook, Scaler
from ._native import lib
from ._sync import refusing_sync

__all__ = ["Hook", "attach", "init_process_group"]


def attach(
    model: DistributedDataParallel,
    options: str = "",
    *,
    scaler: Scaler | None = None,
    overrides: Mapping[str, str] | None = None,
    engine: Engine | None = None,
) -> Hook:
    """Has Gradweave average the gradients of `model`. Collective, before the first backward pass.

    `options` are a sync's, and `overrides` gives some parameters their own, by their names in
    `model.module`. With `scaler`, the GradScaler, residuals follow its scale. `engine` must have
    the ranks of the model's process group.
    """
    if not isinstance(model, DistributedDataParallel):
        with refusing_sync(engine or world()):
            raise TypeError(f"model is a {type(model).__name__}, not a DistributedDataParallel")
    processes = dist.get_world_size(model.process_group)
    if engine is None:
        engine = world()
        if engine.size < processes:
            raise _process.no_mpi_world(processes, engine.size)
    if engine.size != processes:
        raise failure(
            lib.GW_ERR_MISMATCH,
            f"the model's process group has {processes} ranks, but the engine has {engine.size}; "
            "pass engine=gradweave.Engine(comm), with a communicator of the same ranks",
        )
    return Hook(model, options, scaler, overrides, engine)


def init_process_group(
    backend: str = "gloo", *, timeout: timedelta = timedelta(minutes=30)
) -> None:
    """Sets up torch.distributed with the ranks of MPI's world. Collective.

    Rank 0 listens on MASTER_PORT or any free port, and is reached by MASTER_ADDR or its name.
    """
    engine = world()
    meeting: Any = np.zeros((), [("port", np.int32), ("host", "S256")])
    if engine.rank == 0:
        own_name = "localhost" if engine._hosts == 1 else socket.gethostname()
        host = os.environ.get("MASTER_ADDR", own_name)
        port = int(os.environ.get("MASTER_PORT", "0"))
        store = dist.TCPStore(host, port, engine.size, True, timeout, wait_for_workers=False)
        meeting[()] = store.port, host.encode()
    broadcast(meeting)
    if engine.rank != 0:
        port, name = meeting.item()
        store = dist.TCPStore(name.decode(), port, engine.size, False, timeout)
    dist.init_process_group(
        backend, store=store, rank=engine.rank, world_size=engine.size, timeout=timeout
    )
