"""This rank's gradient of a table, from backward() until step().

It is a list of keys and rows, which no `.grad` can hold: Adam and clipping refuse a sparse one, and
DDP would send it to all ranks. So a module has a parameter of one value, its handle, that stands
for the table. The handle's gradient is set to a unit too small to count in a norm. Whatever factor
the program then applies to it, by zero_grad(), unscaling or clipping, is applied to the rows.
"""

import contextlib
import functools
import math
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import torch
import torch.distributed as dist
from torch.autograd.function import once_differentiable
from torch.optim import Optimizer

from .._arguments import option
from .._ddp.model import accumulator
from .._ddp.passes import when_over
from .._errors import StateError
from .server import Server, Wish, server_for
from .shard import Rows, Shard

_DEFAULT_RATE = 0.05  # a table's
_LARGEST_FACTOR = 2.0**30


class _Pull(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, handle: torch.Tensor, table: "Gradient", keys: torch.Tensor) -> Any:
        ctx.table, ctx.keys = table, keys
        return table.server.look_up(table.number, keys).to(handle.device)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, values: torch.Tensor) -> Any:
        ctx.table.stage(Rows(ctx.keys, values))
        return torch.zeros_like(ctx.table.handle), None, None


def _before_accumulating(method: "weakref.WeakMethod[Callable[[], None]]", grads: Any) -> Any:
    """Keeps out a gradient of the handle itself, as from a penalty on all parameters."""
    if (bound := method()) is not None:
        bound()
    return tuple(None if grad is None else torch.zeros_like(grad) for grad in grads)


class Gradient:
    """Its table is made by open(), or else when it is first needed."""

    def __init__(
        self, name: str, dim: int, options: str, group: Any, parameters: dict[str, Any]
    ) -> None:
        self.name, self._dim, self._options, self._group = name, dim, options, group
        self._parameters = parameters  # the module's, since to_empty() replaces the handle
        self._rate = option(options, "lr")
        self._opened: tuple[Server, int, Shard] | None = None
        self.is_closed = False
        self._staged: list[Rows] = []  # in a pass, which may be one of torch.autograd.grad()
        self._parts: list[Rows] = []
        self._unit = 1.0  # the handle's gradient when the parts were last scaled
        self._accumulator: Any = None
        self.optimizers: weakref.WeakSet[Optimizer] = weakref.WeakSet()

    def open(self) -> tuple[Server, int, Shard]:
        if self.is_closed:
            raise StateError(f'the table "{self.name}" is closed')
        if self._opened is None:
            self._had_group, server = dist.is_initialized(), server_for(self._group)
            self._opened = server, *server.create(self, self.name, self._dim, self._options)
        server = self._opened[0]
        if not self._had_group and dist.is_initialized():
            if server.engine.size != dist.get_world_size():
                raise StateError(
                    f'the table "{self.name}" was used before init_process_group(), so the ranks '
                    "do not share it; use it only afterwards"
                )
            self._had_group = True
        return self._opened

    @property
    def server(self) -> Server:
        return self.open()[0]

    @property
    def number(self) -> int:
        return self.open()[1]

    @property
    def shard(self) -> Shard:
        return self.open()[2]

    @property
    def handle(self) -> Any:
        return self._parameters["handle"]

    def meeting(
        self, wish: Wish, value: float = 0.0
    ) -> contextlib.AbstractContextManager[list[float]]:
        return self.server.meeting(wish, self.number, value)

    def close(self) -> None:
        opened, self._opened, self.is_closed = self._opened, None, True
        self._parts.clear()
        if opened is not None:
            opened[0].close(opened[1])

    # Passes

    def pull(self, keys: torch.Tensor) -> torch.Tensor:
        """The rows of distinct keys, on the handle's device."""
        handle = self.handle
        if handle.requires_grad and torch.is_grad_enabled():
            if self._parts and not self.optimizers and self.settle():
                raise StateError(
                    f'no optimizer holds the parameter of the table "{self.name}", so it would '
                    "never learn; give it to one, or freeze it with requires_grad_(False)"
                )
            if (node := accumulator(handle)) is not self._accumulator:
                self._accumulator = node
                node.register_prehook(
                    functools.partial(_before_accumulating, weakref.WeakMethod(self._accumulate))
                )
        rows: torch.Tensor = _Pull.apply(handle, self, keys.cpu())
        return rows

    def stage(self, rows: Rows) -> None:
        if not self._staged:
            when_over(self._staged.clear)
        self._staged.append(rows)

    def _accumulate(self) -> None:
        self.settle().extend(self._staged)
        self._staged.clear()

    def drop(self) -> None:
        self._parts.clear()

    def _mark(self, value: float) -> None:
        handle = self.handle
        handle.grad = torch.full_like(handle, value, requires_grad=False)
        self._unit = torch.tensor(value, dtype=handle.dtype, device="cpu").item()

    def settle(self, divisor: float = 1.0) -> list[Rows]:
        """Applies what the program has done to the handle's gradient, and returns the parts."""
        grad = self.handle.grad
        factor: float = (
            grad.item() / self._unit / divisor if self._parts and grad is not None else 0
        )
        if _LARGEST_FACTOR < abs(factor) < math.inf:
            raise StateError(
                f'something was added to the .grad of the handle of the table "{self.name}", which '
                "can only be scaled; leave that parameter out"
            )
        if factor == 0:
            self._parts.clear()
        elif factor != 1:
            self._parts[:] = [Rows(keys, values.mul(factor)) for keys, values in self._parts]
        self._mark(2**-7 if self.handle.dtype == torch.float16 else 2**-60)
        return self._parts

    def _whole(self, divisor: float = 1.0) -> Rows:
        """On the CPU. A key may occur once for each lookup."""
        parts = [Rows(keys, values.cpu()) for keys, values in self.settle(divisor)]
        if len(parts) > 1:
            parts = [Rows(*map(torch.cat, zip(*parts, strict=True)))]
        self._parts[:] = parts
        return parts[0] if parts else self.shard.nothing

    # Between the passes and the step. All are collective.

    def overflows(self, others_do: bool) -> bool:
        """Whether any rank's gradients do."""
        does = others_do or not all(values.sum().isfinite() for _, values in self.settle())
        with self.meeting(Wish.OVERFLOW, does) as ranks_do:
            return any(ranks_do)

    @contextlib.contextmanager
    def showing_norm(self, order: float) -> Iterator[None]:
        """Within the block, the handle's gradient has the norm of the whole table's."""
        gradient = self._whole()
        with self.meeting(Wish.NORM, order) as orders:
            norm = self.shard.norm(orders, gradient)
        self._mark(max(norm, self._unit))
        yield
        self.settle()

    def clamp(self, bound: float) -> None:
        gradient = self._whole()
        with self.meeting(Wish.CLAMP, bound) as bounds:
            gradient = self.shard.clamp(bounds, gradient)
        self._parts[:] = [gradient] if self._parts else []

    def step(self, optimizer: Optimizer, rate: float, first_rate: float, sign: int) -> None:
        """The rates are those of the handle's group: now, and when the optimizer was made."""
        # torch.distributed.checkpoint steps at rate 0 to make state, perhaps on one rank.
        # ZeRO steps at the end of a join(), where the server's thread takes this rank's steps.
        if rate != 0 and self.server.join_phase % 2 == 0:
            is_sgd = isinstance(getattr(optimizer, "optim", optimizer), torch.optim.SGD)
            if self._rate or not is_sgd:
                rate = float(self._rate or _DEFAULT_RATE) * (rate / first_rate if first_rate else 1)
            scale = getattr(optimizer, "grad_scale", None)  # a fused one unscales for itself
            gradient = self._whole(sign * (1.0 if scale is None else float(scale)))
            with self.meeting(Wish.STEP, rate if self._parts else math.nan) as rates:
                self.shard.step(rates, gradient)
        self._parts.clear()
        # With a gradient, the handle gets optimizer state, which checkpoints expect it to have.
        is_sparse = isinstance(optimizer, torch.optim.SparseAdam)
        self.handle.grad = None if is_sparse else torch.zeros_like(self.handle)
