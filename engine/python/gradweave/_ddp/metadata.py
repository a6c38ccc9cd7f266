"""A small exchange in each lossy step, in which the ranks compare their histories.

Every rank starts it, and only one that needs the result waits. So a usual step gains no round
trip, and stale ranks still run ahead.
"""

import contextlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._collectives import Request, allreduce, forget, iallreduce
from .._errors import Error
from .sync import BucketSync


class Summary(NamedTuple):
    """About the active ranks, which are those that have not join()ed."""

    active: int
    all_kept: bool
    kept_alike: bool
    scale: float | None
    """The greatest loss scale that any knows of."""
    used: Sequence[int]
    """By parameter, on any rank."""


class Metadata:
    def __init__(self, sync: BucketSync, parameters: int) -> None:
        """The ranks compare their use of the first `parameters`."""
        self._sync, self._engine, self._parameters = sync, sync._engine, parameters
        # A name takes one request at a time, and its first call waits for the peers.
        self._names = [f"hook {sync._number}: metadata {n}" for n in range(sync.staleness + 1)]
        self._requests: dict[str, Request[NDArray[np.float64]]] = {}
        self._size = 3 + self._engine.size + parameters
        for name in self._names:
            allreduce(name, np.zeros(self._size), self._options, engine=self._engine)

    @property
    def _options(self) -> str:
        return f"op=max {self._sync.timeout}"

    def start(
        self, fingerprint: int, scale: float | None, used: Sequence[int], *, joined: bool
    ) -> None:
        # A list, since each operation of NumPy's costs more than all of this.
        values = [0.0] * self._size
        if joined:
            values[:2] = -np.inf, -np.inf
        else:
            values[:3] = fingerprint, -fingerprint, scale or 0
            values[3 + self._engine.rank] = 1
            values[3 + self._engine.size :] = used[: self._parameters]
        name = self._names.pop(0)
        self._names.append(name)
        if name in self._requests:
            self._requests.pop(name).wait()
        array = np.array(values, np.float64)
        self._requests[name] = iallreduce(name, array, self._options, engine=self._engine)

    def summary(self) -> Summary:
        most, negated, scale, *rest = self._requests.pop(self._names[-1]).wait().tolist()
        active, used = rest[: self._engine.size], bytes(map(bool, rest[self._engine.size :]))
        return Summary(int(sum(active)), -negated > 0, -negated == most, scale or None, used)

    def close(self) -> None:
        for name in self._names:
            with contextlib.suppress(Error):
                forget(name, engine=self._engine)
