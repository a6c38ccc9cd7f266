"""What the hook reads from FSDP, and replaces in it. Only this uses its private attributes.

FSDP's public seams for a collective neither say which parameters a buffer holds, nor let the result
come later. So the hook takes the gradients where FSDP would reduce them, and adds the results to
`.grad` itself. FSDP still does all that comes before, such as the reduce-scatter inside a replica.
"""

import contextlib
import math
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

import torch
import torch.distributed as dist
from torch import Tensor, nn

from .._ddp.model import eager, group_timeout, plain_name
from .._engine import Engine
from . import replica

_PACKAGE = "torch.distributed.fsdp"
_TAKE = "_take_unsharded_grads_to_reduce"
_REPLACED = "pre_backward", "post_backward", "finalize_backward", "_reset_iter_state", _TAKE
_COLLECTIVES = {
    "_all_gather_comm": replica.AllGather,
    "_reduce_scatter_comm": replica.ReduceScatter,
}


def _collectives() -> Any:
    return sys.modules[f"{_PACKAGE}._fully_shard._fsdp_collectives"]


def _modules_of(model: Any, kind: str) -> list[Any]:
    # A program that has not imported FSDP has not used it, and importing it takes a second.
    fsdp = getattr(sys.modules.get(_PACKAGE), kind, ())
    modules = model.modules() if isinstance(model, nn.Module) else ()
    return [module for module in modules if isinstance(module, fsdp)]


def is_sharded(model: Any) -> bool:
    """By fully_shard, or by its predecessor, which groups_of() refuses."""
    return any(_modules_of(model, kind) for kind in ("FSDPModule", "FullyShardedDataParallel"))


class Shard:
    """A parameter, as this rank has it. FSDP pads all ranks' shards to one shape, `padded`."""

    def __init__(self, parameter: Any, paths: Mapping[nn.Module, list[str]]) -> None:
        self._parameter, place = parameter, parameter._module_info
        modules = place.module, *place.shared_modules
        attributes = place.param_name, *place.shared_param_names
        self.names = [
            plain_name(f"{path}.{attribute}").removeprefix(".")
            for module, attribute in zip(modules, attributes, strict=True)
            for path in paths.get(module, ())
        ]
        """Several, if it is tied."""
        self.name = self.names[0]
        self.padded: torch.Size = parameter.padded_sharded_param_size
        self.dim: int = parameter.fsdp_placement.dim

    @property
    def tensor(self) -> Any:
        """The DTensor, which loading or converting the model may replace."""
        return self._parameter.sharded_param

    @property
    def reduce_dtype(self) -> torch.dtype:
        """As far as it is known before the first pass."""
        dtype: torch.dtype = self._parameter.mp_policy.reduce_dtype or self.tensor.dtype
        return dtype

    @property
    def distinct_shards(self) -> int:
        """Also counts those of tensor parallelism."""
        mesh, placements = self.tensor.device_mesh, self.tensor.placements
        return math.prod(mesh.size(i) for i, p in enumerate(placements) if not p.is_replicate())

    def _unpadded(self, flat: Tensor) -> Tensor:
        size = self._parameter.sharded_size
        return flat.view(self.padded).narrow(self.dim, 0, size[self.dim]).view(size)

    def gather(self, flat: Tensor) -> Tensor:
        """Collective. The whole of which `flat` is a padded shard, on the CPU."""
        local = self._unpadded(flat).to(self._parameter.device).contiguous()
        whole: Tensor = self._parameter.to_sharded_dtensor(local).full_tensor()
        return whole.to("cpu", copy=True)

    def cut(self, whole: Tensor) -> Tensor:
        """The inverse of gather(). Local."""
        distribute = sys.modules["torch.distributed.tensor"].distribute_tensor
        mesh, placements = self.tensor.device_mesh, self.tensor.placements
        local = distribute(whole, mesh, placements, src_data_rank=None).to_local()
        flat = whole.new_zeros(self.padded.numel())
        self._unpadded(flat).copy_(local.view(self._parameter.sharded_size))
        return flat

    def accumulate(self, flat: Tensor, *, may_keep: bool) -> None:
        """Adds a padded shard to `.grad`, and runs the hooks that follow that, as FSDP would."""
        parameter = self._parameter
        gradient = self._unpadded(flat).to(
            flat.device if parameter.offload_to_cpu else parameter.device,
            parameter.sharded_grad_dtype or flat.dtype,
            copy=not may_keep or parameter.needs_nonzero_dim_padding,
            memory_format=torch.contiguous_format,
        )
        if parameter.offload_to_cpu and gradient.device.type != "cpu":
            is_read = self.tensor.grad is not None or self.tensor._post_accumulate_grad_hooks
            gradient = gradient.to("cpu", non_blocking=parameter.pin_memory and not is_read)
            module = getattr(torch, parameter.device.type)
            parameter.grad_offload_event = module.current_stream().record_event()
        _collectives()._accumulate_sharded_grad(parameter, gradient)


@dataclass
class Gradients:
    """Of a group's parameters that have one: whole, or as padded shards that make up `flat`."""

    values: dict[Shard, Tensor]
    dtype: torch.dtype
    """In which FSDP would reduce them."""
    flat: Tensor | None = None


class Listener(Protocol):
    """What a group tells the hook. Every group tells of a pass."""

    def enter_pass(self) -> None: ...

    def take(self, group: "Group", gradients: Gradients) -> None: ...

    def end_pass(self) -> None: ...

    def abandon_pass(self) -> None: ...


class Group:
    """The parameters that FSDP reduces together: those of one call of fully_shard, on one mesh."""

    def __init__(self, group: Any, paths: Mapping[nn.Module, list[str]]) -> None:
        self._group, mesh = group, group.mesh_info
        self._shards = {parameter: Shard(parameter, paths) for parameter in group.fsdp_params}
        self.shards = list(self._shards.values())
        self.device: torch.device = group.device
        self._sharding = getattr(mesh, "shard_process_group", None)
        self._replication = getattr(mesh, "replicate_process_group", None)
        self.replicas: int = getattr(mesh, "replicate_mesh_size", 1)
        self.scatters = self.replicas == 1 and self._sharding is not None
        """Whether the hook's exchange is the reduce-scatter, and not the replicas' allreduce."""
        self.process_group: Any = self._sharding if self.scatters else self._replication

    @property
    def replica_on_cpus(self) -> Any:
        """The process group inside a replica, if the hook also takes over its collectives."""
        is_sharded = self._sharding is not None and self._sharding.size() > 1
        return (
            self._sharding
            if is_sharded and not self.scatters and self.device.type == "cpu"
            else None
        )

    def check_free(self) -> None:
        group = self._group
        if "pre_backward" in vars(group):
            raise RuntimeError("the model has a hook already; close that first")
        replaced = group._reduce_scatter_comm if self.scatters else group._all_reduce_comm
        if not type(replaced).__module__.startswith(_PACKAGE):
            raise ValueError(
                f"the hook would take the place of {type(replaced).__name__}; leave out "
                f"set_custom_{'reduce_scatter' if self.scatters else 'all_reduce'}"
            )

    def timeout(self) -> float:
        return group_timeout(self.process_group, self.device)

    @property
    def most_in_flight(self) -> float:
        """How many groups' gradients may stay on the device while the next are computed."""
        if self.scatters or self._group.fsdp_params[0].offload_to_cpu:
            return int(self._group.comm_ctx.reduce_scatter_max_input_buffers)
        return math.inf  # they are shards, and become `.grad`

    def factor(self, dtype: torch.dtype) -> float:
        """From the mean of the gradients that the hook takes, to FSDP's result."""
        group, ranks = self._group, int(self.process_group.size())
        if self.scatters:
            return float(ranks / (group.gradient_divide_factor or ranks))
        _, divisor, _, op = _collectives()._get_gradient_divide_factors(
            self._sharding,
            self._replication,
            dtype,
            self.device.type,
            group.gradient_divide_factor,
            group.force_sum_reduction_for_comms,
        )
        return float((ranks if op == dist.ReduceOp.SUM else 1) / (divisor or 1))

    def deliver(self, results: dict[Shard, Tensor]) -> None:
        """Makes padded shards the gradients. If they are parts of whole ones, it keeps none."""
        if results and (hook := self._group._all_reduce_hook) is not None:
            flat = torch.cat(list(results.values())).to(self.device)
            hook(flat)
            parts = flat.split([shard.padded.numel() for shard in results])
            results = dict(zip(results, parts, strict=True))
        for shard, result in results.items():
            shard.accumulate(result, may_keep=not self.scatters)

    def producing(self) -> contextlib.AbstractContextManager[object]:
        """Enters the stream that has computed the gradients which the hook takes.

        FSDP has its reduce-scatter stream wait for the pass's before it allocates there, so what is
        allocated in the former may be used and freed in the latter.
        """
        if self.scatters:
            return contextlib.nullcontext()
        device, stream = self._group.device_handle, self._group.comm_ctx.reduce_scatter_stream
        stream.wait_stream(device.current_stream())  # which may since have freed an earlier step's
        return device.stream(stream)

    def _reduce_wholes(self, listener: Listener) -> tuple[Any, Any]:
        """Leaves FSDP nothing to reduce."""
        parameters, values = getattr(type(self._group), _TAKE)(self._group)
        if parameters:
            dtype = self._group._get_reduce_dtype(parameters, values)
            shards = map(self._shards.__getitem__, parameters)
            gradients = Gradients(dict(zip(shards, values, strict=True)), dtype)
            values.clear()
            listener.take(self, gradients)
        return [], []

    def _reduce_shards(self, listener: Listener) -> None:
        """Has FSDP stop before its allreduce, as under set_requires_all_reduce(False)."""
        group = self._group
        is_due, group.all_reduce_grads = group.all_reduce_grads, False
        try:
            type(group).post_backward(group)
        finally:
            group.all_reduce_grads = is_due
        if is_due and group.reduce_grads and (flat := group._partial_reduce_output) is not None:
            group._partial_reduce_output = None
            places = group._partial_reduce_output_layout.items()
            values = {self._shards[parameter]: flat.narrow(0, *at) for parameter, at in places}
            listener.take(self, Gradients(values, flat.dtype, flat))

    def install(self, listener: Listener, engines: Mapping[Any, Engine]) -> None:
        """`engines` are by process group."""
        group = self._group

        def precede(name: str, first: Callable[[], None]) -> None:
            def both(*arguments: Any) -> None:
                first()
                getattr(type(group), name)(group, *arguments)

            setattr(group, name, eager(both))

        precede("pre_backward", listener.enter_pass)
        precede("finalize_backward", listener.end_pass)
        precede("_reset_iter_state", listener.abandon_pass)
        if self.scatters:
            setattr(group, _TAKE, lambda: self._reduce_wholes(listener))
        else:
            group.post_backward = eager(lambda *_: self._reduce_shards(listener))
        for name, kind in _COLLECTIVES.items() if self.replica_on_cpus is not None else ():
            if type(own := getattr(group, name)).__name__ == f"Default{kind.__name__}":
                setattr(group, name, kind(own, self._sharding, engines[self._sharding]))

    def uninstall(self) -> None:
        for name in _REPLACED:
            vars(self._group).pop(name, None)
        for name in _COLLECTIVES:
            if isinstance(collective := getattr(self._group, name), replica.Collective):
                setattr(self._group, name, collective.own)


def groups_of(model: nn.Module) -> list[Group]:
    if _modules_of(model, "FullyShardedDataParallel"):
        raise TypeError(
            "the model uses FullyShardedDataParallel (FSDP1), which Gradweave does not serve; "
            "shard it with torch.distributed.fsdp.fully_shard"
        )
    modules = _modules_of(model, "FSDPModule")
    source = sys.modules.get(f"{_PACKAGE}._fully_shard._fsdp_param_group")
    kind = getattr(source, "FSDPParamGroup", None)
    if not all(hasattr(kind, name) for name in (*_REPLACED, "_prepare_partial_reduce_output")):
        raise RuntimeError(
            f"Gradweave serves the fully_shard of PyTorch 2.16, and that of {torch.__version__} "
            "works differently"
        )
    paths: dict[nn.Module, list[str]] = {}
    for path, module in model.named_modules(remove_duplicate=False):
        paths.setdefault(module, []).append(path)
    # Modules that were sharded as a list share their state.
    states = dict.fromkeys(module._get_fsdp_state() for module in modules)
    groups = [Group(group, paths) for state in states for group in state._fsdp_param_groups]
    if not groups:
        raise ValueError("fully_shard manages none of the model's parameters")
    return groups
