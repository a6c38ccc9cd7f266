"""Engines, and the lifetime of everything that is made on them.

Closing is collective, so the garbage collector never does it: an open object stays listed until
its close() or the interpreter's exit.
"""

import atexit
import contextlib
import ctypes
import functools
import itertools
import os
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, TypeVar

from . import _launcher, _process, _store
from ._arguments import FilePath, file_path, text
from ._errors import Error, StateError, check
from ._layout import Layout
from ._native import ffi, lib

if TYPE_CHECKING:
    from mpi4py import MPI

_INTERRUPT_SECONDS = 1.0  # for a call to end by itself after Ctrl-C, and spare its engine

_ResourceT = TypeVar("_ResourceT", bound="Resource")

_engines: list["Engine"] = []
_any_failed = False
# Outlives Python, as MPI does, which may write to the arrays of failed and unclosed engines.
_abandoned: list[object] = []
ctypes.pythonapi.Py_IncRef(ctypes.py_object(_abandoned))
_kernel_threads: set[int] = set()


@contextlib.contextmanager
def in_kernel() -> Iterator[None]:
    """Refuses this thread's calls, which would wait for the kernel that it is running."""
    _kernel_threads.add(threading.get_ident())
    try:
        yield
    finally:
        _kernel_threads.remove(threading.get_ident())


def _check_outside_kernel() -> None:
    if _kernel_threads and threading.get_ident() in _kernel_threads:
        raise StateError("an optimizer cannot call gradweave")


class Resource:
    """A C object that takes one call at a time, and that all ranks close together."""

    _engine: "Engine"
    _kind = "engine"
    _arrays: dict[object, object]

    def __init__(self, handle: Any) -> None:
        self._open_handle = handle
        self._rlock = threading.RLock()

    @property
    def _lock(self) -> contextlib.AbstractContextManager[object]:
        _check_outside_kernel()
        return self._rlock

    @property
    def _handle(self) -> Any:
        if self._open_handle is None:
            raise StateError(f"the {self._kind} is closed")
        return self._open_handle

    def _call(self, function: Callable[..., int], *arguments: object, holds: object = None) -> None:
        with self._lock:
            self._engine._run(function, self._handle, *arguments, holds=holds)

    def _refusing(self, function: Callable[..., int], *invalid: object) -> "_Refusal":
        """If the block raises, fails the peers' call by joining it with `invalid` arguments."""
        return _Refusal(functools.partial(self._call, function, *invalid))

    def _checking(self) -> "_Refusal":
        """_refusing() for a collective call of an engine or a sync: any bad call fails those."""
        return self._engine._refusing(lib.gw_forget, ffi.NULL)

    def _counters(self, function: Callable[..., int], enum: str, prefix: str) -> dict[str, int]:
        value = ffi.new("uint64_t *")
        counters = {}
        for name, counter in ffi.typeof(enum).relements.items():
            self._call(function, counter, value)
            counters[name.removeprefix(prefix).lower()] = value[0]
        return counters

    def _destroy(self, handle: Any) -> None:
        raise NotImplementedError

    def close(self) -> None:
        """Frees it, even if this raises. Collective; closing again does nothing."""
        with self._lock:
            handle, self._open_handle = self._open_handle, None
            if handle is not None:
                self._destroy(handle)

    def __enter__(self: _ResourceT) -> _ResourceT:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        # An exception may be this rank's alone, and then no peer would come to close.
        if kind is None:
            self.close()

    def __reduce__(self) -> str:
        raise TypeError(
            f"a gradweave {self._kind} cannot be copied or pickled; of a DistributedDataParallel "
            "with the hook, take its .module"
        )


class _Refusal:
    def __init__(self, refuse: Callable[[], object]) -> None:
        self._refuse = refuse

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, _: object) -> None:
        if isinstance(error, Exception):
            with contextlib.suppress(Error):
                self._refuse()


class Member(Resource):
    """A sync or a table."""

    def __init__(self, engine: "Engine", *arguments: object) -> None:
        self._engine = engine
        self._destroyer = getattr(lib, f"gw_{self._kind}_destroy")
        self._arrays = {}  # that the library holds between calls
        made = ffi.new(f"gw_{self._kind} **")
        self._engine._call(getattr(lib, f"gw_{self._kind}_create"), *arguments, made)
        super().__init__(made[0])
        self._number = next(self._engine._numbers)  # the same on all ranks
        self._engine._members.append(self)

    def _call_in_turn(self, function: Callable[..., int], *arguments: object) -> None:
        """Makes a call that counts among the engine's own collective ones."""
        with self._engine._lock:
            self._call(function, *arguments)

    def _finish_callbacks(self) -> None:
        """Waits for the work that may still call Python."""

    def _call_on_file(self, function: Callable[..., int], path: FilePath, *more: object) -> None:
        with self._engine._lock, self._refusing(function, ffi.NULL, *more):
            encoded = file_path(path)
        self._call_in_turn(function, encoded, *more)

    def close(self) -> None:
        """Frees it, even if this raises. Collective; closing again does nothing."""
        with self._engine._lock:
            super().close()

    def _destroy(self, handle: Any) -> None:
        self._engine._members.remove(self)
        arrays, self._arrays = self._arrays, {}
        self._engine._run(self._destroyer, handle, holds=arrays)


class Engine(Resource):
    """This rank's membership of a group that exchanges data. Making one is collective.

    `comm` is an mpi4py intra-communicator, or None for all ranks of the job, whichever launcher has
    started it. `options` are an engine's, such as "timeout=30s".
    """

    rank: int
    size: int
    local_rank: int
    """Among the engine's ranks on this host."""

    def __init__(self, comm: "MPI.Comm | None" = None, options: str = "") -> None:
        _check_outside_kernel()
        if comm is not None:
            fortran = [_process.fortran_handle(comm)]
            rank = comm.rank if comm else -1  # the library refuses COMM_NULL
            self._make(functools.partial(lib.gw_py_engine_create, fortran), rank, options)
        elif _process.uses_mpi():
            rank = lib.gw_py_mpi_state().rank
            self._make(functools.partial(lib.gw_py_engine_create, ffi.NULL), rank, options)
        else:
            at = _store.of_job(_store.timeout_in(options))
            self._make(at.join, at.rank, options)

    @classmethod
    def _of(cls, create: Callable[[Any, Any], int], rank: int) -> "Engine":
        """Of some ranks of the job. Collective over them alone."""
        engine = cls.__new__(cls)
        engine._make(create, rank, "")
        return engine

    def _make(self, create: Callable[[Any, Any], int], rank: int, options: str) -> None:
        _watch_process()
        made = ffi.new("gw_engine **")
        with _Refusal(functools.partial(create, ffi.NULL, ffi.NULL)):
            encoded = text(options)
        check(create(encoded, made))
        self._open(made[0], rank, options)

    def _open(self, handle: Any, rank: int, options: str) -> None:
        super().__init__(handle)
        topology = lib.gw_engine_topology(handle)
        self.rank, self.size = rank, lib.gw_topology_ranks(topology)
        hosts = [lib.gw_topology_host(topology, each) for each in range(self.size)]
        self.local_rank, self._hosts = hosts[:rank].count(hosts[rank]), len(set(hosts))
        self._options = f"{os.environ.get('GRADWEAVE_OPTIONS', '')} {options}"
        self._engine = self
        self._members: list[Member] = []
        self._numbers = itertools.count()
        self._arrays = {}  # of requests in flight
        self._layouts: dict[str, Layout] = {}  # by the reductions' names; the same on all ranks
        self._calls: dict[object, object] = {}  # in progress, with their arrays
        self._failing = threading.Lock()  # keeps the handle valid for _fail()
        _engines.append(self)

    def _run(self, function: Callable[..., int], *arguments: object, holds: object = None) -> None:
        """Makes a call that may wait, and that takes the arrays in `holds`."""
        call = object()
        self._calls[call] = holds
        try:
            check(function(*arguments))
        except BaseException:
            if self._has_failed():
                _abandoned.append(holds)
            raise
        finally:
            del self._calls[call]
        if holds is not None and self._has_failed():
            _abandoned.append(holds)

    def _has_failed(self) -> bool:
        handle = self._open_handle
        return handle is not None and bool(lib.gw_engine_status(handle) != lib.GW_OK)

    def _fail(self, reason: str) -> None:
        with self._failing:
            if self._open_handle is not None:
                lib.gw_engine_abort(self._open_handle, text(reason))

    def _expect_same(self, values: Mapping[str, object]) -> None:
        """Has the next collective call compare these too. Hold the lock until it has been made."""
        for key, value in values.items():
            self._call(lib.gw_expect_same, key.encode(), str(value).encode())

    def counters(self) -> dict[str, int]:
        """This rank's totals, such as "steps" and "bytes_sent". Local."""
        return self._counters(lib.gw_engine_counter, "gw_engine_stat", "GW_ENGINE_")

    def close(self) -> None:
        """Closes its syncs and tables, and then itself. Collective; closing again does nothing."""
        with self._lock, contextlib.ExitStack() as closing:
            closing.callback(super().close)
            for member in self._members:
                closing.callback(member.close)

    def _destroy(self, handle: Any) -> None:
        global _any_failed
        with self._failing:
            _engines.remove(self)
        failed = lib.gw_engine_status(handle) != lib.GW_OK
        status = lib.gw_engine_destroy(handle)
        if failed or status != lib.GW_OK:
            _abandoned.append(self._arrays)
        _any_failed |= failed or status == lib.GW_ERR_TIMEOUT
        self._arrays = {}
        check(status)


class _ChildsWorld(Engine):
    """The world as a rank's child sees it: it knows the rank's place, and refuses every call."""

    def __init__(self) -> None:
        place = _launcher.place_of_ancestor()
        if place is None:
            raise _process.no_rank()
        Resource.__init__(self, None)
        self.rank, self.size, self.local_rank = place
        self._hosts, self._engine = 1, self
        self._members, self._arrays, self._layouts = [], {}, {}

    @property
    def _handle(self) -> Any:
        raise _process.no_rank()


_world: Engine | None = None
_world_lock = threading.Lock()


def world() -> Engine:
    """The engine of the calls that name none. The first use makes it, and is collective."""
    return world_by(Engine)


def world_by(make: Callable[[], Engine]) -> Engine:
    global _world
    with _world_lock:
        if _world is None or _world._open_handle is None or _was_too_early(_world):
            _world = _ChildsWorld() if _launcher.is_child() else make()
            _launcher.announce(_world.rank, _world.size, _world.local_rank)
        return _world


def _was_too_early(engine: Engine) -> bool:
    """A process may have been alone until it started others, as Lightning's first does."""
    return engine.size == 1 and (_launcher.group_size() or 1) > 1


@functools.cache
def _watch_process() -> None:
    _process.on_interrupt(_interrupt)
    atexit.register(_leave, os.getpid())


def _interrupt() -> None:
    waiting = [(engine, set(engine._calls)) for engine in list(_engines)]
    time.sleep(_INTERRUPT_SECONDS)
    for engine, calls in waiting:
        if any(call in engine._calls for call in calls):
            engine._fail("the process was interrupted")


def _finish_python_work(engine: Engine) -> None:
    """Ends all that the engine could not end without the interpreter."""
    if engine._calls:
        engine._fail("the process has exited while another of its threads was in a call")
    for member in engine._members:
        member._finish_callbacks()
    if engine._has_failed():
        with contextlib.suppress(StateError):
            engine.close()


def _hand_over() -> None:
    """Leaves the open objects to C, which learns the exit status. See native/exit.h."""
    handles: dict[str, list[Any]] = {"sync": [], "table": [], "engine": []}
    for engine in _engines[::-1]:
        for each in (*engine._members[::-1], engine):
            with engine._failing:
                handles[each._kind].append(each._open_handle)
                each._open_handle = None
            _abandoned.append(each._arrays)
    lists = [ffi.new(f"gw_{kind} *[]", [*its, ffi.NULL]) for kind, its in handles.items()]
    _abandoned.append(lists)
    if not lib.gw_py_close_at_exit([*lists, _process.owns_mpi, _any_failed]):
        raise MemoryError


def _leave(pid: int) -> None:
    if os.getpid() != pid:
        return
    if _process.is_crashing():
        _process.abort_job()
        for engine in _engines:
            engine._fail(f"it has ended with {type(sys.last_value).__name__}")
    try:
        for engine in _engines[::-1]:
            _finish_python_work(engine)
        _hand_over()
    except BaseException:
        traceback.print_exc()
        _process.abort_job()
