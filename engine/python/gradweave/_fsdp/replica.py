"""FSDP's exact collectives inside a replica, on CPUs.

Gloo takes them through sockets even within a host, and its reduce-scatter is an allreduce. Once the
exchange between replicas is coded, that is half of a step. On GPUs they stay with NCCL.
"""

from typing import Any

import torch.distributed as dist
from torch import Tensor

from .._ddp.model import group_timeout
from .._engine import Engine
from .._parts import allgather, reduce_scatter


class Collective:
    """Stands for FSDP's `own`, which still serves other groups, such as those of a reshard."""

    def __init__(self, own: Any, process_group: Any, engine: Engine) -> None:
        self.own, self._process_group, self._engine = own, process_group, engine
        self.allocate = own.allocate

    def _timeout(self, values: Tensor) -> str:
        return f"timeout={group_timeout(self._process_group, values.device)}"


class AllGather(Collective):
    def __call__(self, output_tensor: Tensor, input_tensor: Tensor, group: Any, **more: Any) -> Any:
        if group is not self._process_group:
            return self.own(output_tensor, input_tensor, group, **more)
        allgather(input_tensor, self._timeout(input_tensor), out=output_tensor, engine=self._engine)
        return None


class ReduceScatter(Collective):
    def __call__(self, output_tensor: Tensor, input_tensor: Tensor, group: Any, op: Any) -> Any:
        ops: Any = dist.ReduceOp  # PyTorch 1's types lack AVG
        name = "sum" if op == ops.SUM else "mean" if op == ops.AVG else None
        if group is not self._process_group or name is None:
            return self.own(output_tensor, input_tensor, group, op)
        reduce_scatter(
            f"a replica's {name} of {input_tensor.numel()} {input_tensor.dtype}",
            input_tensor,
            f"op={name} {self._timeout(input_tensor)}",
            out=output_tensor,
            engine=self._engine,
        )
        return None
