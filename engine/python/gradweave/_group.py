"""Starts torch.distributed under any launcher."""

import functools
import os
import secrets
import socket
from datetime import timedelta
from typing import Any

import numpy as np
import torch.distributed as dist

from . import _launcher, _process, _store
from ._collectives import broadcast
from ._ddp.groups import working_world
from ._engine import Engine
from ._errors import StateError
from ._native import lib

_own_port = ""  # the MASTER_PORT that an earlier call chose, whose store may still listen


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


def _share(store: Any, engine: Engine) -> Any:
    """Under a new prefix: keys of an earlier group or attempt would make Gloo call dead ranks."""
    for name, value in _place_of(engine).items():
        os.environ.setdefault(name, value)
    return dist.PrefixStore(str(broadcast(np.array(secrets.randbits(63)))), store)


def _start_a_store(engine: Engine, timeout: timedelta) -> Any:
    global _own_port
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
    return store


def init_process_group(
    backend: str = "gloo", *, timeout: timedelta = timedelta(minutes=30)
) -> None:
    """Sets up torch.distributed with the job's ranks, under any launcher. Collective.

    Under MPI, rank 0 listens on MASTER_PORT or any free port, and is reached by MASTER_ADDR or its
    name. The environment gets torchrun's variables, from which frameworks learn their place.
    """
    if (
        _launcher.in_multiprocessing()
        and "WORLD_SIZE" not in os.environ
        and not _launcher.is_child()
    ):
        raise StateError(
            "a process of mp.spawn does not know its job; set RANK, WORLD_SIZE, MASTER_ADDR and "
            "MASTER_PORT, or call torch.distributed.init_process_group() with its rank"
        )
    if _process.uses_mpi() or _store.is_alone():
        engine = working_world()
        store = _start_a_store(engine, timeout)
    else:
        at = _store.of_job(_store.timeout_in("") or timeout.total_seconds())
        engine = working_world(functools.partial(Engine._of, at.join, at.rank))
        store = _share(at.store, engine)
        store.set_timeout(timeout)
    dist.init_process_group(
        backend, store=store, rank=engine.rank, world_size=engine.size, timeout=timeout
    )
