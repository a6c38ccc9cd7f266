"""Gradweave as the gradient exchange of DistributedDataParallel and of fully_shard."""

from collections.abc import Iterable, Mapping

from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.optim import Optimizer

from ._ddp.hook import DdpHook
from ._ddp.model import unwrap
from ._ddp.scaler import Scaler
from ._embedding.modules import Embedding, EmbeddingBag
from ._engine import Engine, world
from ._frameworks import accelerate
from ._frameworks.alone import IdleHook, is_alone
from ._fsdp.hook import ShardedHook
from ._fsdp.model import is_sharded
from ._group import init_process_group
from ._hook import Hook

__all__ = ["Embedding", "EmbeddingBag", "Hook", "attach", "init_process_group"]


def attach(
    model: nn.Module,
    options: str = "",
    *,
    optimizer: Optimizer | Iterable[Optimizer] | None = None,
    scaler: Scaler | None = None,
    overrides: Mapping[str, str] | None = None,
    engine: Engine | None = None,
) -> Hook:
    """Has Gradweave average the gradients of a model, compiled or not. Collective, between steps.

    The model is a DDP, or one to which fully_shard has been applied. `options` are a sync's. With
    "period", the ranks of a DDP exchange weights instead, once in that many steps of the optimizer.
    `overrides` gives some parameters their own options, by their names in the model or a DDP's
    `module`, less what torch.compile and activation checkpointing add.

    `optimizer`, one or several, serves "staleness" and "period"; those of torch.optim are found
    without it. `scaler` is for a loss scale of your own; a GradScaler is found without it. `engine`
    must have the ranks that exchange: the model's process group, or with hybrid sharding the
    replicas. The state of models that all ranks have dropped is freed here.

    If Accelerate has prepared the model, its save_state(), load_state() and log() include the hook.
    """
    if is_prepared := accelerate.is_prepared(model):
        if is_alone(model):
            return IdleHook(options)
        optimizer = accelerate.plain_optimizers(optimizer)
    hook: Hook
    if isinstance(inner := unwrap(model), DistributedDataParallel):
        hook = DdpHook(inner, options, optimizer, scaler, overrides or {}, engine)
    elif is_sharded(inner):
        hook = ShardedHook(inner, options, scaler, overrides or {}, engine)
    else:
        with (engine or world())._checking():
            raise TypeError(
                f"model is a {type(inner).__name__}, not a DistributedDataParallel or a module "
                "that fully_shard has sharded"
            )
    if is_prepared:
        accelerate.follow(hook, model, options, (overrides or {}).values())
    return hook
