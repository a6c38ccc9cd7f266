"""How DDP, optimizers, a GradScaler and clipping come to know of tables.

PyTorch has no hooks for most of that, so the first table wraps their functions. The wrappers change
nothing for parameters other than handles.
"""

import contextlib
import functools
import sys
import weakref
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import nn
from torch.distributed.algorithms.join import Join
from torch.nn.parallel import DistributedDataParallel
from torch.nn.utils import clip_grad
from torch.optim import Optimizer

from .._ddp.model import eager
from .._ddp.optimizers import parameters_of, watch_steps
from .._ddp.scaler import grad_scaler_class
from .gradient import Gradient
from .server import Wish, turn_join_phase
from .trainers import wrap_saves

_tables: "weakref.WeakSet[Gradient]" = weakref.WeakSet()
# Each optimizer's tables, with the rates at which it took them.
_held: "weakref.WeakKeyDictionary[Optimizer, dict[Gradient, float]]" = weakref.WeakKeyDictionary()


def _by_handle() -> dict[int, Gradient]:
    return {id(table.handle): table for table in _tables if not table.is_closed}


def _trained_among(parameters: Iterable[torch.Tensor]) -> list[Gradient]:
    """In the parameters' order, which all ranks share."""
    tables = _by_handle()
    return [tables[id(p)] for p in parameters if id(p) in tables and p.requires_grad]


def _rate_of(group: dict[str, Any]) -> float:
    return 1.0 if group.get("lr") is None else float(group["lr"])


def _add_param_group(plain: Callable[..., None], optimizer: Optimizer, param_group: Any) -> None:
    plain(optimizer, param_group)
    tables, group = _by_handle(), optimizer.param_groups[-1]
    for table in (tables[id(p)] for p in group["params"] if id(p) in tables):
        if isinstance(optimizer, torch.optim.LBFGS):
            raise TypeError(f'LBFGS cannot train the table "{table.name}"; use another optimizer')
        if hasattr(table.handle, "to_local"):
            raise TypeError(
                f'the table "{table.name}" is sharded already; give fully_shard() its handle in '
                "ignored_params"
            )
        _held.setdefault(optimizer, {})[table] = _rate_of(group)
        table.optimizers.add(optimizer)
        wrap_saves()


class _Steps:
    """Steps each table just before an optimizer that holds it."""

    def __init__(self) -> None:
        # One such as ZeRO's steps another, which holds the handle on only one rank.
        self._outermost: weakref.ref[Optimizer] | None = None

    def before(self, optimizer: Optimizer) -> None:
        outermost = self._outermost and self._outermost()
        if optimizer not in _held or outermost not in (None, optimizer):
            return
        for group in optimizer.param_groups:
            for table in _trained_among(group["params"]):
                sign = -1 if group.get("maximize") else 1
                table.step(optimizer, _rate_of(group), _held[optimizer].get(table, 0), sign)
        self._outermost = weakref.ref(optimizer)

    def after(self, optimizer: Optimizer) -> None:
        if self._outermost is not None and self._outermost() is optimizer:
            self._outermost = None


_steps = _Steps()


def _unscale(plain: Callable[..., Any], scaler: Any, optimizer: Optimizer, *args: Any) -> Any:
    """Has all ranks skip a step if any has overflowed, which in a table DDP cannot see."""
    tables = _trained_among(parameters_of(optimizer)) if optimizer in _held else []
    for table in tables:
        table.settle()  # so that the handle has a gradient, also if the table went unused
    found = plain(scaler, optimizer, *args)
    overflows = bool(tables) and any(found.values())
    for table in tables:
        overflows = table.overflows(overflows)
    if overflows:
        for table in tables:
            table.drop()
        for flag in found.values():
            flag.fill_(1)
    return found


def _listed(parameters: Any) -> list[torch.Tensor]:
    return [parameters] if isinstance(parameters, torch.Tensor) else list(parameters)


def _clip_norm(
    plain: Callable[..., Any],
    parameters: Any,
    max_norm: float,
    norm_type: float = 2.0,
    *args: Any,
    **kwargs: Any,
) -> Any:
    parameters = _listed(parameters)
    with contextlib.ExitStack() as stack:
        for table in _trained_among(parameters):
            stack.enter_context(table.showing_norm(float(norm_type)))
        return plain(parameters, max_norm, norm_type, *args, **kwargs)


def _clip_value(
    plain: Callable[..., None], parameters: Any, clip_value: float, *args: Any, **kwargs: Any
) -> None:
    parameters = _listed(parameters)
    plain(parameters, clip_value, *args, **kwargs)
    for table in _trained_among(parameters):
        table.clamp(float(clip_value))


def _wrap_model(
    plain: Callable[..., None], ddp: Any, module: nn.Module, *args: Any, **kwargs: Any
) -> None:
    """Keeps handles out of DDP's buckets, where averaging would be taken for a factor."""
    tables = _by_handle()
    named = {path: id(getattr(m, "handle", None)) for path, m in module.named_modules()}
    own = {path: tables[handle] for path, handle in named.items() if handle in tables}
    if not own:
        return plain(ddp, module, *args, **kwargs)
    wrap_saves()
    for table in own.values():
        with table.meeting(Wish.WRAP):
            pass  # a rank that waits in a load of its own hears of it now, not at the timeout
    ignored = getattr(module, "_ddp_params_and_buffers_to_ignore", ())
    vars(module)["_ddp_params_and_buffers_to_ignore"] = [*ignored, *(f"{p}.handle" for p in own)]
    if any(p.requires_grad and id(p) not in tables for p in module.parameters()):
        return plain(ddp, module, *args, **kwargs)
    # DDP refuses a model of tables alone. A parameter that no pass uses leaves it idle.
    module.register_parameter("_idle", nn.Parameter(torch.zeros_like(table.handle)))
    try:
        return plain(ddp, module, *args, **kwargs)
    finally:
        del module._idle


def _end_join(plain: Callable[..., Any], *args: Any) -> Any:
    turn_join_phase()
    try:
        return plain(*args)
    finally:
        turn_join_phase()


def _around(plain: Callable[..., Any], wrapper: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(plain)
    def wrapped(*args: Any, **kwargs: Any) -> Any:
        return wrapper(plain, *args, **kwargs)

    return wrapped


@functools.cache
def _install() -> None:
    watch_steps(_steps)
    for kind, name, wrapper in (
        (Optimizer, "add_param_group", _add_param_group),
        (grad_scaler_class(), "_unscale_grads_", _unscale),
        (DistributedDataParallel, "__init__", _wrap_model),
        (Join, "__exit__", _end_join),
    ):
        setattr(kind, name, _around(getattr(kind, name), wrapper))

    # Programs import these by name, so each module's reference is replaced.
    clips: Any = {clip_grad.clip_grad_norm_: _clip_norm, clip_grad.clip_grad_value_: _clip_value}
    wrapped = {id(plain): eager(_around(plain, wrapper)) for plain, wrapper in clips.items()}
    for module in list(sys.modules.values()):
        names = vars(module) if type(module) is type(sys) else {}  # others may load when touched
        names.update({k: wrapped[id(v)] for k, v in list(names.items()) if id(v) in wrapped})


def register(table: Gradient) -> None:
    _install()
    wrap_saves()
    _tables.add(table)
