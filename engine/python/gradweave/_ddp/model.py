"""What the hook reads from a DistributedDataParallel. Only this reads its private attributes."""

import importlib
import re
import sys
import weakref
from collections.abc import Callable, Iterable
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed.algorithms.join import Join
from torch.nn import Parameter
from torch.nn.parallel import DistributedDataParallel

# torch.compile and activation checkpointing put these into the names of parameters.
_WRAPPERS = ("_orig_mod.", "_checkpoint_wrapped_module.")


def plain_name(name: str) -> str:
    return re.sub("|".join(map(re.escape, _WRAPPERS)), "", name)


def unwrap(model: Any) -> Any:
    """The DDP inside torch.compile's wrapper, or `model` itself."""
    return (
        model if isinstance(model, DistributedDataParallel) else getattr(model, "_orig_mod", model)
    )


def group_timeout(group: Any, device: torch.device) -> float:
    backend = group._get_backend(device) if hasattr(group, "_get_backend") else group
    options = getattr(getattr(backend, "wrapped_pg", backend), "options", None)
    # The MPI backend has no options.
    return float(getattr(options, "_timeout", dist.constants.default_pg_timeout).total_seconds())


def eager(function: Callable[..., Any]) -> Callable[..., Any]:
    """Keeps torch.compile, in the releases that have it, from tracing `function`."""
    return torch.compiler.disable(function) if hasattr(torch, "compiler") else function


def untraced(function: Callable[..., Any]) -> Callable[..., Any]:
    """As eager() at no cost to a call, but the functions that it calls must be eager() too."""
    if not hasattr(torch, "compiler"):
        return function
    return importlib.import_module("torch._dynamo.decorators").skip(function)


def accumulator(parameter: Parameter) -> Any:
    """The autograd node that adds to `parameter.grad`. DDP keeps it alive."""
    trains = parameter.requires_grad
    with torch.enable_grad():
        view: Any = parameter.requires_grad_().view_as(parameter)
        node = view.grad_fn.next_functions[0][0]
    parameter.requires_grad_(trains)
    return node


def remove_hooks(handles: list[Any]) -> None:
    for handle in handles:
        handle.remove()


def is_in_this_pass(parameter: Parameter) -> bool:
    private: Any = torch
    return bool(private._C._will_engine_execute_node(accumulator(parameter)))


def flat_like(
    parameter: Parameter, device: torch.device | None = None, spare: int = 0
) -> torch.Tensor:
    """Room for a gradient as a bucket holds it, in which a complex number is two reals."""
    real = torch.view_as_real(parameter.detach()) if parameter.is_complex() else parameter
    return torch.empty(real.numel() + spare, dtype=real.dtype, device=device or real.device)


def _has_gaps(parameter: Parameter) -> bool:
    if parameter.is_contiguous():
        return False
    return torch.empty_like(parameter, device="meta").stride() != parameter.stride()


def flat_view(parameter: Parameter) -> torch.Tensor | None:
    """Its own memory as a bucket would hold it, unless that has gaps."""
    if _has_gaps(parameter):
        return None
    real = torch.view_as_real(parameter.data) if parameter.is_complex() else parameter.data
    return real.as_strided((real.numel(),), (1,))


def shaped(flat: torch.Tensor, parameter: Parameter) -> torch.Tensor:
    """A bucket keeps a gradient in the order of its parameter's memory, unless that has gaps."""
    if parameter.is_complex():
        flat = torch.view_as_complex(flat.view(-1, 2))
    if _has_gaps(parameter):
        return flat.view(parameter.shape)
    return flat.as_strided(parameter.shape, parameter.stride())


def _check_free(ddp: Any) -> None:
    if getattr(ddp, "mixed_precision", None) is not None:
        raise ValueError(
            "DDP's mixed_precision= takes its only communication hook; use torch.autocast, "
            "and codec=bf16 for the exchange"
        )
    if any(hasattr(parameter, "_in_backward_optimizers") for parameter in ddp.parameters()):
        raise ValueError(
            "an optimizer in the backward pass takes DDP's only communication hook; "
            "call optimizer.step() after the pass"
        )
    if ddp.logger is not None and (other := ddp._get_ddp_logging_data().get("comm_hook")):
        raise RuntimeError(
            f"the model has the communication hook {other}, and DDP takes only one; leave out "
            "the other, or wrap model.module in a new DistributedDataParallel"
        )


def _reduced(ddp: Any) -> tuple[set[int], set[int]]:
    """The ids of the parameters in DDP's buckets, with dense and with sparse gradients."""
    parameters, are_sparse = ddp._build_params_for_reducer()
    sparse = {id(p) for p, is_sparse in zip(parameters, are_sparse, strict=True) if is_sparse}
    if ddp.logger is None:  # delay_all_reduce_named_params has taken them all
        return set(), set()
    if getattr(ddp, "_use_python_reducer", False):
        parameters = [parameter for parameter in ddp._module_parameters if parameter.requires_grad]
    elif not sparse:
        # Some may have been frozen or thawed since DDP was made. Only dense buckets can tell.
        buckets = ddp.reducer._get_zeros_like_grad_buckets()
        parameters = [parameter for bucket in buckets for parameter in bucket.parameters()]
    elif len(parameters) != ddp._get_ddp_logging_data()["num_parameter_tensors"]:
        raise ValueError("with sparse gradients, attach before freezing or thawing parameters")
    return {id(parameter) for parameter in parameters} - sparse, sparse


class Model:
    """A DDP's parameters and settings. `parameters` are the sync's tensors, by index."""

    def __init__(self, ddp: Any, *, exchanges_weights: bool) -> None:
        _check_free(ddp)
        if exchanges_weights and getattr(ddp, "_delay_all_reduce_params", None):
            raise ValueError(
                "with period no gradient travels; leave out delay_all_reduce_named_params"
            )
        self._ddp: Any = weakref.proxy(ddp)  # DDP holds the hook where no collector looks
        self.module: torch.nn.Module = ddp.module
        self.group, self.device = ddp.process_group, ddp.device

        dense, sparse = _reduced(ddp)
        if exchanges_weights:
            dense, sparse = dense | sparse, set()
        named = [(name, p) for name, p in ddp.module.named_parameters() if id(p) in dense]
        self.names = [plain_name(name) for name, _ in named]
        self.parameters: list[Parameter] = [parameter for _, parameter in named]
        self.reduced = self.parameters + [p for p in ddp.module.parameters() if id(p) in sparse]
        """Those with sparse gradients too."""
        self.index_by_id = {id(parameter): i for i, parameter in enumerate(self.parameters)}

        self.updates = 0
        """Steps of the optimizers that are watched. A fused one leaves no trace in a parameter."""

        self.python_reducer: bool = getattr(ddp, "_use_python_reducer", False)
        self.grads_are_buckets: bool = ddp.gradient_as_bucket_view and not self.python_reducer
        self.skips_buckets: bool = self.python_reducer or getattr(
            ddp, "skip_all_reduce_unused_params", False
        )
        self.drops_unused: bool = ddp.find_unused_parameters or self.skips_buckets

    def indices(self, parameters: Iterable[torch.Tensor]) -> list[int]:
        return list(map(self.index_by_id.__getitem__, map(id, parameters)))

    def tensor_name(self, name: str) -> str:
        """The sync's name for a parameter, from any name under which the model or DDP has it."""
        wanted = plain_name(name) if isinstance(name, str) else name
        if wanted in self.names:
            return wanted
        for path, module in self.module.named_modules(remove_duplicate=False):
            for own, parameter in module._parameters.items():
                known = plain_name(f"{path}.{own}").removeprefix(".")
                if wanted in (known, f"module.{known}") and id(parameter) in self.index_by_id:
                    return self.names[self.index_by_id[id(parameter)]]
        return name

    def version(self) -> int:
        """Grows when a parameter is changed in place, unless that is done through its `data`."""
        return self.updates + sum(parameter._version for parameter in self.parameters)

    def timeout(self) -> float:
        return group_timeout(self.group, self.device)

    def check_group(self) -> None:
        if self._ddp.process_group is not self.group:
            raise RuntimeError(
                "the model has moved to another process group; wrap model.module in a new "
                "DistributedDataParallel, and attach to that"
            )

    @property
    def may_join(self) -> bool:
        return bool(self._ddp._join_config.enable)

    @property
    def counts_joined_ranks(self) -> bool:
        """Whether a mean divides by all ranks, and not by those that still have data."""
        # Only the first model of a Join learns how many those are.
        is_first = self._ddp._join_config.is_first_joinable
        return not is_first or getattr(self._ddp, "_divide_by_initial_world_size", True)

    @property
    def waits_for_callbacks(self) -> bool:
        """Whether an after_backward() from the hook is sure to run before DDP reads its results."""
        return not (self.python_reducer or self._ddp.static_graph)

    @property
    def synchronizes(self) -> bool:
        """False under no_sync()."""
        return bool(self._ddp.require_backward_grad_sync)

    def notify_join(self) -> None:
        Join.notify_join_context(self._ddp)

    def broadcast(self, is_source: bool, *, parameters: bool) -> None:
        """Collective. Gives all ranks the last source's buffers, and perhaps its parameters."""
        ddp = self._ddp
        if parameters:
            ddp._sync_final_model(is_source)
        ddp._assign_modules_buffers()
        if not parameters and ddp.broadcast_buffers and ddp.modules_buffers:
            source = ddp._find_common_rank(dist.get_rank(self.group), is_source)
            with torch.no_grad():
                ddp._default_broadcast_coalesced(authoritative_rank=source)

    def register(
        self, ddp: Any, state: object, on_bucket: Callable[..., Any], on_gradient: Any
    ) -> None:
        """Has DDP call `on_bucket(state, bucket, joined)`, or else `on_gradient(parameter)`.

        `joined` says that join() is calling. The latter is for the Python reducer.
        """
        if ddp.logger is None:
            return
        take = eager(on_bucket)
        stand_in = vars(DistributedDataParallel)["_match_all_reduce_for_bwd_pass"].__code__

        # A compiled function may call backward(), and torch.compile then sees the hook's frames.
        @untraced
        def gradweave(state: object, bucket: dist.GradBucket) -> torch.futures.Future[torch.Tensor]:
            caller = sys._getframe().f_back
            return take(state, bucket, caller is not None and caller.f_code is stand_in)

        ddp.register_comm_hook(state, gradweave)
        # Off this list, the hook is in no copy or pickle of the model, which is a plain DDP.
        getattr(ddp, "_comm_hooks", []).clear()
        if self.python_reducer:
            for handle in ddp._accum_grad_hooks:
                handle.remove()
            # The parameters may outlive this DDP, in a new one.
            hooked = self.reduced if on_gradient is not None else []
            handles = [p.register_post_accumulate_grad_hook(eager(on_gradient)) for p in hooked]
            weakref.finalize(ddp, remove_hooks, handles)
