"""A hook where a framework evaluates, saves, resumes and logs."""

import contextlib
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.distributed
from torch import nn
from torch.optim import Optimizer
from torch.utils._pytree import tree_map

from .._arguments import option
from .._ddp.local import LocalSteps
from .._ddp.optimizers import is_optimizer, parameters_of
from .._ddp.sync import exchanges_weights
from .._hook import Hook

dist: Any = torch.distributed  # of which PyTorch 1 lacks some

FILE_NAME = "gradweave.state"


def without_accelerate(optimizer: Any) -> Any:
    while type(optimizer).__module__ == "accelerate.optimizer":
        optimizer = optimizer.optimizer
    return optimizer


def optimizers_of(model: nn.Module, candidates: Iterable[Any]) -> list[Optimizer]:
    """Those that attach() takes. It finds the optimizers inside other wrappers by their steps."""
    own = set(map(id, model.parameters()))
    plain = filter(is_optimizer, map(without_accelerate, candidates))
    return [each for each in plain if not own.isdisjoint(map(id, parameters_of(each)))]


def from_each_rank(value: object) -> list[Any]:
    values = [None] * dist.get_world_size()
    dist.all_gather_object(values, value)
    return values


def from_rank(source: int, value: object) -> Any:
    values = [value]
    dist.broadcast_object_list(values, source)
    return values[0]


def _on_cpu(value: object) -> object:
    return value.cpu() if isinstance(value, torch.Tensor) else value


@contextlib.contextmanager
def _scratch_file() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="gradweave-") as folder:
        yield Path(folder, FILE_NAME)


class Training:
    """All but traffic() is collective over the job, and comes between backward passes."""

    def __init__(self, hook: Hook, model: nn.Module, options: str) -> None:
        self.hook = hook
        self.takes_local_steps = exchanges_weights(options)
        self.ranks_diverge = self.takes_local_steps or option(options, "lag") == "bounded"
        self._loaded_steps = 0
        size = sum(p.numel() * p.element_size() for p in model.parameters() if p.requires_grad)
        self._allreduce_bytes = 2 * size * (dist.get_world_size() - 1) // dist.get_world_size()

    def traffic(self) -> dict[str, int]:
        """For the framework's log: this rank's bytes since the hook was attached."""
        counters = self.hook.counters()
        plain, sent = counters["raw_bytes"], counters["bytes_sent"]
        if self.takes_local_steps:  # the counter leaves out the steps that had no exchange
            plain = (counters["steps"] - self._loaded_steps) * self._allreduce_bytes
        return {"gradweave_bytes_sent": sent, "gradweave_bytes_saved": plain - sent}

    @torch.inference_mode(False)
    def follow_rank_0(self, holders: Iterable[Any]) -> None:
        """Gives all ranks the state of rank 0's optimizers, schedulers and scaler.

        A framework saves no other rank's, so a run that goes on must do as one that is resumed.
        """
        is_source = dist.get_rank() == 0
        for holder in holders if self.ranks_diverge else ():
            if holder is not None:
                state = from_rank(0, tree_map(_on_cpu, holder.state_dict()) if is_source else None)
                if not is_source:
                    holder.load_state_dict(state)

    @torch.inference_mode(False)
    def save(self, path: Path) -> None:
        self.hook.save(from_rank(0, path))  # which the ranks compare

    def load(self, path: Path) -> bool:
        """False if no rank has the file. A restart may have moved rank 0 to another host."""
        found, rank = from_each_rank(path.is_file()), dist.get_rank()
        if found[0]:
            self._load(path)
        elif any(found):
            source = found.index(True)
            image = [torch.from_numpy(np.fromfile(path, np.uint8)) if rank == source else None]
            if rank == source:
                dist.send_object_list(image, 0)
            elif rank == 0:
                dist.recv_object_list(image, source)
            self.load_image(image[0])
        return any(found)

    def image(self) -> torch.Tensor:
        """The bytes of the file that save() writes. Only rank 0 gets them."""
        with _scratch_file() as path:
            self.save(path)
            if dist.get_rank() != 0:
                return torch.empty(0, dtype=torch.uint8)
            # Mapped, since it grows with the ranks. The mapping outlives the file's name.
            return torch.from_file(str(path), False, path.stat().st_size, dtype=torch.uint8)

    def load_image(self, image: Any) -> None:
        """Only rank 0's argument is read."""
        with _scratch_file() as path:
            if dist.get_rank() == 0:
                image.cpu().numpy().tofile(path)
            self._load(path)

    def _load(self, path: Path) -> None:
        steps, updates = self.hook.counters()["steps"], getattr(self.hook, "_updates", None)
        with contextlib.ExitStack() as stack:
            if isinstance(updates, LocalSteps):
                # The framework's weights count: they may have been replaced since the save.
                stack.enter_context(updates.keeping_weights())
            self.hook.load(from_rank(0, path))
        self._loaded_steps += self.hook.counters()["steps"] - steps
