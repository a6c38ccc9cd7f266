"""A sharded model at two bits a value: torchrun --nproc-per-node 2 sharded.py"""

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.fsdp import fully_shard

import gradweave.torch

dist.init_process_group("gloo")
torch.manual_seed(0)  # each rank keeps a shard of the same model
model = nn.Sequential(nn.Linear(128, 256), nn.ReLU(), nn.Linear(256, 1))
for unit in model[0], model:
    fully_shard(unit)
hook = gradweave.torch.attach(model, "codec=drive, bits=2")

optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
torch.manual_seed(1 + dist.get_rank())  # and draws its own data
losses = []
for _ in range(50):
    x = torch.randn(64, 128)
    loss = nn.functional.mse_loss(model(x), x.sum(1, keepdim=True))
    optimizer.zero_grad()
    loss.backward()
    nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
    losses.append(loss.item())

counters = hook.counters()
share = counters["bytes_sent"] / counters["raw_bytes"]
print(f"the loss fell from {losses[0]:.1f} to {losses[-1]:.1f}, on {share:.0%} of the bytes")
assert losses[-1] < losses[0] / 10
dist.destroy_process_group()
