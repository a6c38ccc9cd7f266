"""Adam, clipping and mixed precision at one bit a value: torchrun --nproc-per-node 2 adam.py"""

import torch
from torch import nn

import gradweave.torch

torch.distributed.init_process_group("gloo")
network = nn.Sequential(nn.Linear(32, 128), nn.ReLU(), nn.Linear(128, 1))
model = nn.parallel.DistributedDataParallel(network)
gradweave.torch.attach(model, "codec=drive")

optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
scaler = torch.amp.GradScaler("cpu")
torch.manual_seed(torch.distributed.get_rank())  # each rank draws its own data
losses = []
for _ in range(100):
    x = torch.randn(64, 32)
    with torch.autocast("cpu", torch.float16):
        loss = nn.functional.mse_loss(model(x), x.sum(1, keepdim=True))
    optimizer.zero_grad()
    scaler.scale(loss).backward()
    scaler.unscale_(optimizer)
    nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    scaler.step(optimizer)
    scaler.update()
    losses.append(loss.item())

print(f"the loss fell from {losses[0]:.2f} to {losses[-1]:.2f}")
assert losses[-1] < losses[0] / 10
torch.distributed.destroy_process_group()
