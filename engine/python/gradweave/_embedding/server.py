"""A rank's shards, which answer lookups whatever its program is doing.

A table's calls are collective, but a module's are not: a rank may skip it, call it twice, or
evaluate while its peers sit in a barrier. So ranks go through rounds. In each they all say what
they want, and then all join a pull from each table that any of them wants rows of. A rank whose
program has been away for a while is represented by a thread that wants nothing.

All else, such as a step, is a meeting: a rank asks for it in every round, until all ranks do.
"""

import atexit
import contextlib
import enum
import itertools
import os
import sys
import threading
import time
import weakref
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.distributed as dist

from .. import _process
from .._arguments import option, text
from .._collectives import allreduce, forget
from .._ddp import groups
from .._ddp.model import group_timeout
from .._engine import Engine
from .._errors import Error, MismatchError, PeerTimeoutError, StateError
from .._native import ffi, lib
from .shard import Shard

# The thread's nap is long, so that it stays out of ordinary steps. While ranks differ in their
# numbers of lookups, and for a second after, it is an eighth of the time since the last one.
_LEAST_NAP, _MOST_NAP, _EAGER_SECONDS = 0.0005, 0.1, 1.0
# A rank cannot tell at exit whether it has failed, so it does not wait long for idle peers.
_LINGER_SECONDS = 10.0


class Wish(enum.Enum):
    NOTHING = "something else"
    JOINED = "join()"  # out of data, so any step will do
    ROWS = "a lookup"
    EXIT = "its exit"
    GONE = "the end of its exit"
    # Meetings
    CREATE = "the making of a table"
    WRAP = "the making of a DistributedDataParallel"
    STEP = "optimizer.step()"
    OVERFLOW = "a GradScaler's check"
    NORM = "clip_grad_norm_()"
    CLAMP = "clip_grad_value_()"
    LOAD_STATE = "load_state_dict()"
    TABLE = "a call such as save()"
    CLOSE = "close()"


_WISHES = list(Wish)
_MEETINGS = frozenset(_WISHES[_WISHES.index(Wish.CREATE) :])
# What a rank that is out of data does at the meetings that it can join.
_JOINABLE = {
    Wish.STEP: Shard.step,
    Wish.OVERFLOW: lambda *_: None,
    Wish.NORM: Shard.norm,
    Wish.CLAMP: Shard.clamp,
}


class Vote(NamedTuple):
    wish: Wish
    table: int = -1
    value: float = 0.0


def _meeting_of(votes: list[Vote]) -> list[Vote]:
    """The votes of those that have asked, if all ranks have come to the same meeting."""
    asked = [vote for vote in votes if vote.wish is not Wish.JOINED]
    if len({vote[:2] for vote in asked}) != 1:
        return []
    return asked if asked[0].wish in (_MEETINGS if len(asked) == len(votes) else _JOINABLE) else []


class Server:
    """One for each group of ranks. It has an engine of its own, since it keeps no program order."""

    def __init__(self, engine: Engine, seconds: float) -> None:
        self.engine, self._default_seconds = engine, seconds
        self._shards: dict[int, Shard] = {}
        self._owners: dict[int, weakref.ref[Any]] = {}
        self._seconds: dict[int, float] = {}
        self._numbers = itertools.count()
        self._turn = threading.RLock()  # to take part in rounds
        self._alarm = threading.Event()  # the thread's nap may have become shorter
        self._lookups = 0  # this rank's, since the last meeting
        self._is_uneven, self._eager_until = False, 0.0
        self.join_phase = 0  # odd while this rank is out of data, and waits at the end of a join()
        self._last_round = self._last_lookup = time.monotonic()
        self._ending = ""  # why there are no more rounds
        self._pid = os.getpid()
        self._thread = threading.Thread(target=self._stand_in, name="gradweave", daemon=True)
        if engine.size > 1:
            self._thread.start()
            atexit.register(self._linger)

    def is_running(self) -> bool:
        return not (self._ending or self.engine._has_failed())

    def _timeout(self) -> float:
        return min(self._seconds.values(), default=self._default_seconds)

    def _vote(self, own: Vote) -> list[Vote]:
        wish = _WISHES.index(own.wish)
        sent = np.array([wish, own.table, own.value, self._lookups, self.join_phase], np.float64)
        got = np.empty((self.engine.size, sent.size))
        arrays = ffi.from_buffer(sent), ffi.from_buffer(got)
        rest = sent.size, ffi.NULL, lib.GW_F64, text(f"timeout={self._timeout()}")
        self.engine._call(lib.gw_allgather, *arrays, *rest, holds=arrays)
        wishes, tables, values, lookups, phases = got.T.tolist()
        self._is_uneven = len(set(lookups)) > 1
        # A vote can be older than the end of its join(), which a peer's later phase then shows.
        joined = latest if (latest := max(phases)) % 2 else None
        return [
            Vote(Wish.JOINED)
            if phase == joined and _WISHES[int(wish)] is Wish.NOTHING
            else Vote(_WISHES[int(wish)], int(table), value)
            for wish, table, value, phase in zip(wishes, tables, values, phases, strict=True)
        ]

    def _round(self, own: Vote, keys: torch.Tensor | None = None) -> tuple[list[Vote], Any]:
        """Returns all ranks' votes, and the rows of `keys` or the error of their pull."""
        if self._ending:
            raise StateError(self._ending)
        votes = self._vote(own)
        result: torch.Tensor | Error | None = None
        for number in sorted({vote.table for vote in votes if vote.wish is Wish.ROWS}):
            shard = self._shards[number]
            if keys is not None and number == own.table:
                try:
                    result = shard.table.pull(keys)
                except Error as error:
                    result = error
            else:
                with contextlib.suppress(Error):
                    shard.table.pull(shard.nothing.keys)
            self._last_lookup = time.monotonic()
            if self._is_uneven:
                self._alarm.set()
        wishes = [vote.wish for vote in votes]
        if Wish.GONE in wishes:
            self._ending = (
                f"rank {wishes.index(Wish.GONE)} has exited, and its rows with it; have it wait "
                "for the others, as in dist.barrier()"
            )
        self._last_round = time.monotonic()
        return votes, result

    @contextlib.contextmanager
    def _taking_part(self) -> Iterator[None]:
        if os.getpid() != self._pid:
            raise _process.no_rank()
        with self._turn:
            try:
                yield
            except (KeyboardInterrupt, SystemExit):
                # Between a vote and its pull, peers would wait for this rank in another call.
                self.engine._fail("the process was interrupted")
                raise

    def look_up(self, number: int, keys: torch.Tensor) -> torch.Tensor:
        """Needs no call from the peers' programs."""
        with self._taking_part():
            self._lookups += 1
            rows: torch.Tensor | Error = self._round(Vote(Wish.ROWS, number), keys)[1]
        if isinstance(rows, Error):
            raise rows
        return rows

    def _is_late(self, start: float) -> bool:
        """A peer that looks rows up is still at work."""
        return time.monotonic() - max(start, self._last_lookup) > self._timeout()

    def _spell(self, vote: Vote) -> str:
        shard = self._shards.get(vote.table)
        return vote.wish.value + ("" if shard is None else f' with the table "{shard.name}"')

    @contextlib.contextmanager
    def meeting(self, wish: Wish, number: int = -1, value: float = 0.0) -> Iterator[list[float]]:
        """Waits for all ranks, and gives their values. The block may make collective calls."""
        own, start = Vote(wish, number, value), time.monotonic()
        with self._taking_part():
            while not (asked := _meeting_of(votes := self._round(own)[0])):
                rank = next(r for r, vote in enumerate(votes) if vote[:2] != own[:2])
                is_hopeless = all(v.wish not in (Wish.NOTHING, Wish.ROWS) for v in votes)
                if is_hopeless or self._is_late(start):
                    raise (MismatchError if is_hopeless else PeerTimeoutError)(
                        f"all ranks must come to {self._spell(own)}, but rank {rank} is at "
                        f"{self._spell(votes[rank])}"
                    )
            if self._is_uneven:
                self._eager_until = time.monotonic() + _EAGER_SECONDS
            self._lookups, self._is_uneven = 0, False
            try:
                yield [vote.value for vote in asked]
            finally:
                self._last_round = time.monotonic()

    def _nap(self) -> float:
        """What is left of it."""
        now, nap = time.monotonic(), _MOST_NAP
        if self._is_uneven or now < self._eager_until or self.join_phase % 2:
            nap = min(max((now - self._last_lookup) / 8, _LEAST_NAP), _MOST_NAP)
        return self._last_round + nap - now

    def _stand_in(self) -> None:
        while not self._ending:
            self._alarm.wait(self._nap())
            self._alarm.clear()
            with self._turn:
                if self._nap() > 0:
                    continue
                try:
                    votes, _ = self._round(Vote(Wish.NOTHING))
                except Error:
                    return  # the program's next call raises the same
                if asked := _meeting_of(votes):
                    self._lookups, shard = 0, self._shards[asked[0].table]
                    with contextlib.suppress(Error):  # the others raise it
                        _JOINABLE[asked[0].wish](shard, [v.value for v in asked], shard.nothing)

    def _linger(self) -> None:
        """At exit, serves the ranks that are still evaluating."""
        if os.getpid() != self._pid or self._ending:
            return
        if _process.is_crashing():
            self.engine._fail(f"it has ended with {type(sys.last_value).__name__}")
        start = time.monotonic()
        with self._turn, contextlib.suppress(Error):
            while time.monotonic() - max(start, self._last_lookup) < _LINGER_SECONDS:
                if all(vote.wish is Wish.EXIT for vote in self._round(Vote(Wish.EXIT))[0]):
                    break
            self._round(Vote(Wish.GONE))
        self._stop()

    def _stop(self) -> None:
        self._ending = self._ending or "the table is closed"
        self._alarm.set()
        if self._thread.is_alive():
            self._thread.join()

    def create(self, owner: object, name: str, dim: int, options: str) -> tuple[int, Shard]:
        """Collective. Also frees the tables whose owners all ranks have dropped."""
        with self.meeting(Wish.CREATE):
            held = np.array([ref() is not None for ref in self._owners.values()], bool)
            allreduce("tables in use", held, "op=max", engine=self.engine)
            forget("tables in use", engine=self.engine)
            for number in list(itertools.compress(self._owners, ~held)):
                self._free(number)
            options = f"op=mean timeout={self._default_seconds} {options}"
            shard, number = Shard(name, dim, options, self.engine), next(self._numbers)
            self._shards[number], self._owners[number] = shard, weakref.ref(owner)
            self._seconds[number] = float(option(options, "timeout"))
        return number, shard

    def _free(self, number: int) -> None:
        del self._owners[number], self._seconds[number]
        self._shards.pop(number).close()

    def close(self, number: int) -> None:
        """Collective. The server ends with its last table."""
        with self.meeting(Wish.CLOSE, number):
            self._free(number)
            if self._shards:
                return
            self._ending = "the table is closed"
        self._stop()
        self.engine.close()


_servers: dict[tuple[int, ...], Server] = {}  # by their ranks in the default process group


def turn_join_phase() -> None:
    """At the start and at the end of the wait with which a join() ends."""
    for server in _servers.values():
        server.join_phase += 1


def _engine_of(group: Any) -> tuple[Engine, float]:
    """A new one, and the group's timeout."""
    if group is None:
        return Engine(), float(option(os.environ.get("GRADWEAVE_OPTIONS", ""), "timeout") or 600)
    device = torch.device("cpu" if "gloo" in dist.get_backend(group) else "cuda")
    engine, is_own = groups.engine_for(group, device)
    return engine if is_own else Engine(), group_timeout(group, device)


def server_for(group: Any) -> Server:
    """Collective. None stands for the default process group, or for the world if there is none."""
    ranks: tuple[int, ...] = ()
    if dist.is_initialized():
        group = group or dist.group.WORLD
        if dist.get_rank(group) < 0:
            raise ValueError("this rank is not in the table's process group")
        ranks = tuple(sorted(groups.members(group)))
    if ranks not in _servers or not _servers[ranks].is_running():
        engine, seconds = _engine_of(group)
        mpi = lib.gw_py_mpi_state()
        if engine.size > 1 and mpi.running and not mpi.thread_multiple:
            engine.close()
            raise StateError("an embedding module needs MPI to run at MPI_THREAD_MULTIPLE")
        _servers[ranks] = Server(engine, seconds)
    return _servers[ranks]
