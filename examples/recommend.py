"""Predicts clicks from sharded tables: torchrun --nproc-per-node 2 examples/recommend.py"""

import numpy as np
import torch
import torch.distributed as dist
from torch import nn

from gradweave.torch import Embedding, EmbeddingBag


def sessions(random, count):
    """A user has seen nine items, and clicks on one more if most of those were of its genre.

    Item k is drawn in proportion to k^-1.3 (Zipf's law), without bound. Its genre is k's parity.
    """
    items = torch.from_numpy(random.zipf(1.3, (count, 10)))
    history, offer = items[:, :9], items[:, 9]
    return history, offer, ((history % 2).sum(1) > 4) == (offer % 2 == 1)


class Recommender(nn.Module):
    def __init__(self):
        super().__init__()
        options = "optimizer=adagrad, lr=20, g0=0.001, capacity=100000"
        self.history = EmbeddingBag("history", 16, options, mode="mean")
        self.offer = Embedding("offer", 16, f"{options}, seed=1")
        self.top = nn.Sequential(nn.Linear(32, 64), nn.ReLU(), nn.Linear(64, 1))

    def forward(self, history, offer):
        return self.top(torch.cat([self.history(history), self.offer(offer)], 1)).squeeze(1)


dist.init_process_group("gloo")
torch.manual_seed(0)
random = np.random.default_rng(dist.get_rank())
model = nn.parallel.DistributedDataParallel(Recommender())
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)

for _ in range(200):
    history, offer, clicked = sessions(random, 256)
    loss = nn.functional.binary_cross_entropy_with_logits(model(history, offer), clicked.float())
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()

if dist.get_rank() == 0:
    history, offer, clicked = sessions(random, 10_000)
    with torch.no_grad():
        accuracy = ((model.module(history, offer) > 0) == clicked).float().mean()
    print(f"{accuracy:.0%} of the clicks were predicted")
    assert accuracy > 0.7
dist.barrier()
dist.destroy_process_group()
