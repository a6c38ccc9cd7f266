"""What all ranks do together with one table."""

import contextlib
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from .._arguments import option
from .._engine import Engine
from .._errors import NonFiniteError
from .._parts import allgather
from .._table import Table


class Rows(NamedTuple):
    keys: torch.Tensor
    values: torch.Tensor


class Shard:
    """A collective method takes a number from each rank that has data, and this rank's gradient."""

    def __init__(self, name: str, dim: int, options: str, engine: Engine) -> None:
        self.name, self._options = name, options
        self.table = Table(name, dim, options, engine=engine)
        self._sums: Table | None = None  # empty between calls, and made when first needed
        self.nothing = Rows(
            torch.empty(0, dtype=torch.int64, device="cpu"),
            torch.empty(0, dim, dtype=torch.float32, device="cpu"),
        )

    def step(self, rates: Sequence[float], gradient: Rows) -> None:
        """A rank without a gradient announces NaN. If all do, the table counts no push."""
        if rates := [rate for rate in rates if not math.isnan(rate)]:
            self.table.set_learning_rate(rates[0])
            self.table.push(*gradient)

    @contextlib.contextmanager
    def _summed(self, gradient: Rows) -> Iterator[tuple[Table, NDArray[np.float32]]]:
        """A table whose rows are minus the gradient that a step would take, and this rank's."""
        if self._sums is None:
            same = [f"{key}={option(self._options, key)}" for key in ("op", "timeout")]
            options = " ".join(["init=zero lr=1", *same])
            self._sums = Table(self.name, self.table.dim, options, engine=self.table._engine)
        self._sums.push(*gradient)
        keys, owned = self._sums.export()
        yield self._sums, owned
        self._sums.erase(keys)

    def norm(self, orders: Sequence[float], gradient: Rows) -> float:
        """Of the gradient that a step would take."""
        try:
            with self._summed(gradient) as (sums, owned):
                own = np.linalg.norm(owned.ravel().astype(float), orders[0]) if owned.size else 0
                norms = allgather(np.array([own], float), engine=sums._engine)
        except NonFiniteError:
            return math.inf
        return float(np.linalg.norm(norms, orders[0]))

    def clamp(self, bounds: Sequence[float], gradient: Rows) -> Rows:
        """This rank's share of the gradient that a step would take, within a bound."""
        with contextlib.suppress(NonFiniteError), self._summed(gradient) as (sums, _):
            sizes = sums.pull(gradient.keys).abs_()
            shares = torch.where(sizes > bounds[0], bounds[0] / sizes, 1)
            gradient = Rows(gradient.keys, gradient.values * shares)
        return gradient

    def close(self) -> None:
        self.table.close()
        if self._sums is not None:
            self._sums.close()
