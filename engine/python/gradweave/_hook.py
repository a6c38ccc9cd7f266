"""The object that attach() returns."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

import torch

from ._arguments import FilePath
from ._collectives import Audit


class Hook(ABC):
    """What attach() returns, for a DDP and for a fully_shard model alike.

    Its methods come between steps. All but state_dict() and counters() are collective.
    """

    @abstractmethod
    def residual(self, name: str) -> torch.Tensor:
        """What a parameter's gradients lack, on the CPU, at the last step's or drain's scale."""

    @abstractmethod
    def audit(self, name: str) -> Audit:
        """What the codec did to a parameter's last gradient. It needs "audit=on"."""

    @abstractmethod
    def synchronize(self) -> None:
        """Leaves the same weights on all ranks, a DDP's buffers too, and nothing in flight.

        Outstanding stale gradients take one more step of the optimizer, unscaled and clipped as the
        last were. Local steps end their period with an exact exchange.
        """

    @abstractmethod
    def drain(self) -> bool:
        """Makes the outstanding stale results the gradients. False if there are none.

        With local steps there are none, and this exchanges the weights.
        """

    @abstractmethod
    def save(self, path: FilePath) -> None:
        """Writes all ranks' state, by the parameters' names. Only rank 0 touches the file."""

    @abstractmethod
    def load(self, path: FilePath) -> None:
        """Replaces the state with that of save(), from any number of ranks."""

    @abstractmethod
    def state_dict(self) -> dict[str, Any]:
        """This rank's state, as tensors on the CPU, for the program's own checkpoint.

        One rank may call it alone. With staleness, it waits until the peers' backward passes have
        caught up with this rank's, and those steps have been exchanged.
        """

    @abstractmethod
    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Replaces the state with that of state_dict(). A failure changes nothing.

        Another rank's will do if the options owe nothing for each rank, such as a residual.
        """

    @abstractmethod
    def counters(self) -> dict[str, int]:
        """As Sync.counters()."""

    @abstractmethod
    def close(self) -> None:
        """Frees the state, wherever the step stands.

        DDP cannot go on without its hook. A fully_shard model goes on with its own exchange.
        """
