"""Local steps under Join, where a rank that is out of data must still take part in the exchanges.

Such a rank hears only of its peers' forward passes. So with each of those they tell it how many
steps they have taken, and all count a step only then.
"""

from typing import Any, Protocol

import torch
import torch.distributed as dist
from torch.distributed.algorithms.join import JoinHook

from .model import Model

_NO_NEWS = -1


class Steps(Protocol):
    @property
    def steps(self) -> int: ...
    def follow_weights(self) -> None: ...
    def catch_up(self, steps: int = 0) -> None: ...
    def drain(self) -> None: ...


def _most(model: Model, steps: int) -> tuple[Any, torch.Tensor]:
    most = torch.tensor([steps], device=model.device)
    return dist.all_reduce(most, dist.ReduceOp.MAX, model.group, async_op=True), most


def announce(model: Model, local: Steps) -> None:
    """Before a forward pass. Like Join's own message, this waits for nobody."""
    model.notify_join()
    trains = torch.is_grad_enabled()  # or the weights may be others, such as an average
    _most(model, local.steps if trains else _NO_NEWS)
    if trains:
        local.follow_weights()
        local.catch_up()


class Follower(JoinHook):
    def __init__(self, model: Model, local: Steps) -> None:
        self._model, self._local = model, local

    def _follow(self, steps: int) -> None:
        work, most = _most(self._model, steps)
        work.wait()
        if int(most) != _NO_NEWS:
            self._local.follow_weights()
            self._local.catch_up(int(most))

    def main_hook(self) -> None:
        self._follow(_NO_NEWS)

    def post_hook(self, is_last_joiner: bool) -> None:
        """Leaves the same model on all ranks, as DDP's does."""
        self._follow(self._local.steps)
        self._local.drain()
        self._model.broadcast(is_last_joiner, parameters=False)
