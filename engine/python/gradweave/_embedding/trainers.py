"""Transformers, Accelerate and Lightning save one rank's state_dict(), so theirs has all shards.

A model can have a table without the hook, so this rests on no callback.
"""

import contextlib
import functools
import sys
from collections.abc import Callable
from typing import Any, cast

from torch import nn


def _of_lightning(connector: Any, *_: object, **__: object) -> nn.Module | None:
    trainer = connector.trainer
    is_sharded = getattr(trainer.strategy, "_save_distributed_checkpoint", False)
    return None if is_sharded else trainer.lightning_module


def _of_fsdp(plugin: Any, _accelerator: object, model: Any, *_: object, **__: object) -> Any:
    return model if plugin.state_dict_type.name == "FULL_STATE_DICT" else None


_CONNECTOR = "trainer.connectors.checkpoint_connector"
# Functions that all ranks call: the module, the class, the name, and how to find the model.
_SAVES: list[tuple[str, str, str, Callable[..., Any]]] = [
    (f"lightning.pytorch.{_CONNECTOR}", "_CheckpointConnector", "dump_checkpoint", _of_lightning),
    (f"pytorch_lightning.{_CONNECTOR}", "_CheckpointConnector", "dump_checkpoint", _of_lightning),
    ("transformers.trainer", "Trainer", "save_model", lambda trainer, *_, **__: trainer.model),
    ("transformers.trainer", "", "save_fsdp_model", _of_fsdp),
    ("accelerate.accelerator", "Accelerator", "get_state_dict", lambda _, model, *a, **k: model),
    ("accelerate.accelerator", "", "save_fsdp_model", _of_fsdp),
    # It first looks for tied weights in a state_dict(), which must have only tensors.
    ("accelerate.checkpointing", "", "load_model", lambda model, *_, **__: model),
]


@functools.cache
def _wrap(owner: Any, name: str, model_of: Callable[..., Any]) -> None:
    plain = getattr(owner, name)

    @functools.wraps(plain)
    def save(*args: Any, **kwargs: Any) -> Any:
        model = model_of(*args, **kwargs)
        with contextlib.ExitStack() as stack:
            for module in model.modules() if isinstance(model, nn.Module) else ():
                if hasattr(type(module), "_showing_all_shards"):
                    stack.enter_context(cast(Any, module)._showing_all_shards())
            return plain(*args, **kwargs)

    setattr(owner, name, save)


def wrap_saves() -> None:
    """Of those frameworks that the program has imported so far."""
    for path, kind, name, model_of in _SAVES:
        module = sys.modules.get(path)
        if hasattr(owner := getattr(module, kind, None) if kind else module, name):
            _wrap(owner, name, model_of)
