"""The methods that the hook replaces in one DDP or its module, and in none of their copies."""

import sys
import weakref
from collections.abc import Callable
from typing import Any

import torch


class _Override:
    def __init__(self, owner: object, name: str, function: Callable[..., Any]) -> None:
        self._owner, self._name, self._function = weakref.ref(owner), name, function

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._function(self._owner(), *args, **kwargs)

    def __reduce__(self) -> tuple[Any, ...]:
        # The owner's copy has no attributes yet, so this finds its class's method.
        return getattr, (self._owner(), self._name)


def _override(owner: object, name: str, function: Callable[..., Any]) -> None:
    """`function` takes the owner first. Unlike a module's hook, it is in no pickle or deep copy."""
    vars(owner)[name] = _Override(owner, name, function)


def _forbids_graph_breaks() -> bool:
    dynamo: Any = sys.modules["torch._dynamo.symbolic_convert"]
    return bool(dynamo.InstructionTranslator.current_tx().one_graph)


def _in_full_graph() -> Callable[[], bool]:
    """A function that tells whether torch.compile is tracing it under fullgraph=True."""
    compiler: Any = getattr(torch, "compiler", None)
    if not hasattr(compiler, "is_dynamo_compiling"):
        return lambda: False
    forbids = compiler.assume_constant_result(_forbids_graph_breaks)
    return lambda: compiler.is_dynamo_compiling() and forbids()


def around_module(ddp: Any, enter: Callable[[], bool], leave: Callable[[bool, Any], None]) -> None:
    """`leave` takes what `enter` has returned, and the module's output if there is any.

    Neither is called if the DDP itself is compiled into one graph, which has no room for them.
    """
    in_full_graph = _in_full_graph()

    def run(ddp: Any, *args: Any, **kwargs: Any) -> Any:
        if in_full_graph():
            return type(ddp)._run_ddp_forward(ddp, *args, **kwargs)
        entered, output = enter(), None
        try:
            output = type(ddp)._run_ddp_forward(ddp, *args, **kwargs)
        finally:
            leave(entered, output)
        return output

    _override(ddp, "_run_ddp_forward", run)


def leave_out_ddp(
    ddp: Any, before: Callable[[], None], after: Callable[[], None], join_hook: Any
) -> None:
    """Has its forward pass only run the module, so that no gradient or buffer travels."""

    def forward(ddp: Any, *args: Any, **kwargs: Any) -> Any:
        before()
        if ddp.device_ids:
            (args, *_), (kwargs, *_) = ddp.to_kwargs(args, kwargs, ddp.device_ids[0])
        output = ddp.module(*args, **kwargs)
        after()
        return output

    def make_join_hook(ddp: Any, **options: Any) -> Any:
        type(ddp).join_hook(ddp, **options)  # which records the options
        return join_hook()

    _override(ddp, "forward", forward)
    _override(ddp, "join_hook", make_join_hook)


def before_load(module: Any, method: Callable[[], None]) -> None:
    """Has each load_state_dict() of the module, or of one around it, call `method` first."""
    reference = weakref.WeakMethod(method)  # the module may outlive this DDP

    def load(owner: Any, *args: Any, **kwargs: Any) -> None:
        if (alive := reference()) is not None:
            alive()
        type(owner)._load_from_state_dict(owner, *args, **kwargs)

    _override(getattr(module, "_orig_mod", module), "_load_from_state_dict", load)
