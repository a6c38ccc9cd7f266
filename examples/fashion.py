"""Trains the recipe of examples/fashion in PyTorch, with Gradweave as DDP's hook.

mpirun -np 2 python examples/fashion.py codec=drive
"""

import argparse
import gzip
import itertools
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.nn.parallel import DistributedDataParallel

import gradweave
import gradweave.torch

DATA = Path("/usr/share/datasets/fashion-mnist")
BATCH = 64
STEPS = 1407

Batch = tuple[torch.Tensor, torch.Tensor]


def load(folder: Path, part: str) -> Batch:
    def values(name: str, header: int) -> torch.Tensor:
        data = gzip.decompress((folder / f"{part}-{name}-ubyte.gz").read_bytes())
        return torch.tensor(np.frombuffer(data, np.uint8, offset=header))

    return values("images-idx3", 16).view(-1, 784), values("labels-idx1", 8).long()


def network() -> nn.Module:
    return nn.Sequential(
        nn.Linear(784, 1024), nn.ReLU(), nn.Linear(1024, 1024), nn.ReLU(), nn.Linear(1024, 10)
    )


def batches(images: torch.Tensor, labels: torch.Tensor, seed: int) -> Iterator[Batch]:
    """This rank's share of an endless run of shuffled epochs."""
    world = gradweave.world()
    generator = torch.Generator().manual_seed(seed)
    deck = torch.empty(0, dtype=torch.long)
    while True:
        while len(deck) < world.size * BATCH:
            deck = torch.cat([deck, torch.randperm(len(labels), generator=generator)])
        picks, deck = deck[world.rank * BATCH :][:BATCH], deck[world.size * BATCH :]
        yield images[picks] / 255, labels[picks]


def train(model: nn.Module, data: Iterator[Batch], steps: int) -> Iterator[float]:
    """Takes a step for each loss that it yields."""
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: 1 - step / steps)
    for images, labels in itertools.islice(data, steps):
        optimizer.zero_grad(set_to_none=True)
        loss = nn.functional.cross_entropy(model(images), labels)
        loss.backward()
        optimizer.step()
        schedule.step()
        yield loss.item()


@torch.no_grad()
def accuracy(module: nn.Module, images: torch.Tensor, labels: torch.Tensor) -> float:
    return 100 * (module(images / 255).argmax(1) == labels).float().mean().item()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("options", nargs="*", default=["codec=drive"])
    parser.add_argument("--data", type=Path, default=DATA)
    parser.add_argument("--steps", type=int, default=STEPS)
    parser.add_argument("--seed", type=int, default=0)
    flags = parser.parse_args()

    gradweave.torch.init_process_group()
    torch.manual_seed(flags.seed)
    model = DistributedDataParallel(network())
    hook = gradweave.torch.attach(model, " ".join(flags.options))

    speaks = gradweave.world().rank == 0
    data = batches(*load(flags.data, "train"), flags.seed)
    for step, loss in enumerate(train(model, data, flags.steps), 1):
        if speaks and step % 100 == 0:
            print(f"step {step}, loss {loss:.3f}", flush=True)
    hook.synchronize()  # for staleness and period, which leave work in flight
    if speaks:
        print(f"test accuracy {accuracy(model.module, *load(flags.data, 't10k')):.2f}%")
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    main()
