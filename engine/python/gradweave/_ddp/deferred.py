"""Results for parameters that no rank used, which DDP would drop, until their next use."""

from collections.abc import Mapping, Sequence

import torch

from . import many
from .model import Model, flat_like, shaped
from .sync import Bucket, BucketSync


def _widened(values: torch.Tensor) -> torch.Tensor:
    return values.to(torch.promote_types(values.dtype, torch.float32))


class Deferred:
    def __init__(self, model: Model, sync: BucketSync) -> None:
        self._model, self._sync = model, sync
        self.results: dict[int, torch.Tensor] = {}
        """By index, at a loss scale of 1; the same on all ranks that have delivered the same."""

    def update(self, buckets: list[Bucket], used: Sequence[int]) -> None:
        if not self.results and all(used):
            return
        unused = {}
        for bucket in buckets:
            for index, result in self._sync.places(bucket):
                if used[index]:
                    self.release(index, result)
                else:
                    unused[index] = result
        for index, result in many.nonzero(unused).items():
            unscaled = _widened(result).div(self._sync.scale)
            if index in self.results:
                unscaled += self.results[index].to(result.device)
            self.results[index] = unscaled
            result.zero_()

    def release(self, index: int, result: torch.Tensor) -> None:
        """Adds to `result` what has been deferred, or as much of it as an f16 has room for."""
        if index not in self.results:
            return
        total = result + self.results.pop(index).to(result.device) * self._sync.scale
        largest = torch.finfo(result.dtype).max
        fits = total.clamp(-largest, largest).where(result.isfinite(), total)
        if (rest := (total - fits).nan_to_num(0, 0, 0)).any():
            self.results[index] = rest / self._sync.scale
        result.copy_(fits)

    def with_residual(self, index: int) -> torch.Tensor:
        """Collective. All that a parameter's gradients lack, on the CPU."""
        owed = torch.from_numpy(self._sync.residual(self._model.names[index]))
        return (
            owed + self.results[index].cpu() * self._sync.scale if index in self.results else owed
        )

    def join_residuals(self) -> None:
        """Collective. Hands all to the sync, whose checkpoint then has it."""
        for index in sorted(self.results):
            self._sync.set_residual(self._model.names[index], self.with_residual(index).numpy())
            del self.results[index]

    def export(self) -> dict[str, torch.Tensor]:
        model = self._model
        return {
            model.names[index]: shaped(result.to("cpu", copy=True), model.parameters[index])
            for index, result in self.results.items()
        }

    def parse(self, exported: Mapping[str, torch.Tensor]) -> dict[int, torch.Tensor]:
        """As `results`."""
        results = {}
        for name, result in exported.items():
            index = self._sync._index(name)
            parameter = self._model.parameters[index]
            if result.shape != parameter.shape:
                raise ValueError(f"{name!r} has another shape in the state than in the model")
            results[index] = _widened(flat_like(parameter))
            shaped(results[index], parameter).copy_(result)
        return results
