"""Engines without MPI, whose ranks meet in PyTorch's store."""

import contextlib
import hashlib
import os
import socket
from datetime import timedelta
from types import TracebackType
from typing import Any, Protocol

from . import _launcher
from ._arguments import option
from ._errors import NetworkError
from ._native import ffi, lib

_ABSENT = "-"
_DEFAULT_SECONDS = 300  # to reach a store
_LONGEST_SECONDS = 1e6
# Kept, since one may be the server, which torch.distributed can then share.
_connected: dict[tuple[str, int], "_Store"] = {}


class _Store(Protocol):
    def set(self, key: str, value: Any, /) -> None: ...
    def compare_set(self, key: str, expected: str, desired: str, /) -> bytes: ...


class _OwnStore(dict[str, bytes]):
    """For a job of one process, which needs no PyTorch."""

    def set(self, key: str, value: bytes, /) -> None:
        self[key] = value

    def compare_set(self, key: str, expected: str, _: str, /) -> bytes:
        return self.get(key, expected.encode())


class Rendezvous:
    """Where the `ranks` of a job meet, of which this process is `own`."""

    def __init__(self, store: _Store, ranks: list[int], own: int, seconds: float = 0) -> None:
        self.store, self.rank, self.size, self.seconds = (
            store,
            ranks.index(own),
            len(ranks),
            seconds,
        )
        self.prefix = f"gradweave/{hashlib.sha256(repr(ranks).encode()).hexdigest()[:16]}/"
        self.raised: BaseException | None = None

    def join(self, options: Any, made: Any) -> int:
        """gw_engine_join(), which raises what the store has raised."""
        held = [ffi.new_handle(self), _text(_named_interface()), _text(_host_of(self.store))]
        calls = lib.gw_py_store_set, lib.gw_py_store_get
        at = ffi.new("gw_rendezvous *", [self.rank, self.size, *calls, *held, self.seconds])
        status: int = lib.gw_engine_join(at, options, made)
        if isinstance(self.raised, Exception):
            raise NetworkError(f"the store of the job has failed: {self.raised}") from self.raised
        if self.raised is not None:
            raise self.raised
        return status


def _text(text: str | None) -> Any:
    return ffi.new("char[]", os.fsencode(text)) if text else ffi.NULL


def _host_of(store: Any) -> str | None:
    if isinstance(store, _OwnStore):
        return "127.0.0.1"
    while hasattr(store, "underlying_store"):
        store = store.underlying_store
    return getattr(store, "host", os.environ.get("MASTER_ADDR"))


def _named_interface() -> str | None:
    """The first that the job has given to Gloo or NCCL. NCCL's patterns do not count."""
    if names := os.environ.get("GLOO_SOCKET_IFNAME"):
        return names.split(",")[0]
    patterns = os.environ.get("NCCL_SOCKET_IFNAME", "")
    if patterns.startswith("^"):  # all of them are excluded
        return None
    present = {name for _, name in socket.if_nameindex()}
    return next((name for name in patterns.removeprefix("=").split(",") if name in present), None)


def _set(context: Any, key: Any, value: Any, size: int) -> int:
    at = ffi.from_handle(context)
    at.store.set(at.prefix + ffi.string(key).decode(), bytes(ffi.buffer(value, size)))
    return 0


def _get(context: Any, key: Any, value: Any, size: int) -> int:
    at = ffi.from_handle(context)
    # It changes nothing, and is the one way to read that waits in no store.
    found = at.store.compare_set(at.prefix + ffi.string(key).decode(), _ABSENT, _ABSENT)
    if len(found) == size:
        ffi.memmove(value, found, size)
    return int(len(found) == size)


def _on_error(_: object, error: BaseException, traceback: TracebackType | None) -> None:
    if traceback is not None:
        ffi.from_handle(traceback.tb_frame.f_locals["context"]).raised = error


ffi.def_extern("gw_py_store_set", error=-1, onerror=_on_error)(_set)
ffi.def_extern("gw_py_store_get", error=-1, onerror=_on_error)(_get)


def timeout_in(options: str) -> float:
    """Or 0. Bad options are refused later, when all ranks can hear of it."""
    with contextlib.suppress(Exception):
        return float(option(f"{os.environ.get('GRADWEAVE_OPTIONS', '')} {options}", "timeout"))
    return 0


def of_group(group: Any = None, seconds: float = 0) -> Rendezvous:
    """Of a process group's ranks, by default with the timeout of init_process_group()."""
    import torch.distributed as dist

    store: Any = dist.distributed_c10d._get_default_store()
    ranks = list(range(dist.get_world_size(group)))
    if group not in (None, dist.group.WORLD):
        ranks = [dist.get_global_rank(group, rank) for rank in ranks]
    return Rendezvous(store, ranks, dist.get_rank(), seconds or store.timeout.total_seconds())


def _connect(host: str, port: int, serves: bool, seconds: float) -> _Store:
    import torch.distributed as dist

    if (host, port) not in _connected:
        timeout = timedelta(seconds=min(seconds, _LONGEST_SECONDS))
        try:
            store = dist.TCPStore(host, port, None, serves, timeout, False, multi_tenant=True)
        except (RuntimeError, TimeoutError) as error:
            raise NetworkError(f"rank 0 has no store at {host}:{port}: {error}") from error
        _connected[host, port] = store
    return _connected[host, port]


def is_alone() -> bool:
    """Whether this is a job of one process, which nobody has given a store."""
    return (_launcher.place() or (0, 1))[1] == 1 and "TORCHELASTIC_RUN_ID" not in os.environ


def of_job(seconds: float = 0) -> Rendezvous:
    """Of all ranks, as torch.distributed has them or would find them."""
    if _launcher.group_size() is not None:
        return of_group(None, seconds)
    if is_alone():
        return Rendezvous(_OwnStore(), [0], 0)
    rank, size, _ = _launcher.place() or (0, 1, 0)
    serves = rank == 0 and os.environ.get("TORCHELASTIC_USE_AGENT_STORE") != "True"
    address = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
    store = _connect(*address, serves, seconds or _DEFAULT_SECONDS)
    return Rendezvous(store, list(range(size)), rank, seconds)
