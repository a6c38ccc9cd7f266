"""Accelerate at two bits a value: torchrun --nproc-per-node 2 examples/with_accelerate.py"""

import torch
from accelerate import Accelerator
from torch import nn
from torch.utils.data import DataLoader

import gradweave.torch

accelerator = Accelerator(cpu=not torch.cuda.is_available(), gradient_accumulation_steps=2)
torch.manual_seed(0)
model = nn.Sequential(nn.Linear(32, 128), nn.ReLU(), nn.Linear(128, 1))
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
loader = DataLoader(torch.randn(8192, 32), batch_size=32)
model, optimizer, loader = accelerator.prepare(model, optimizer, loader)
gradweave.torch.attach(model, "codec=drive, bits=2")

for x in loader:
    with accelerator.accumulate(model):
        loss = nn.functional.mse_loss(model(x), x.sum(1, keepdim=True))
        accelerator.backward(loss)
        optimizer.step()
        optimizer.zero_grad()

accelerator.save_state("run")  # with the hook's state
accelerator.print(f"loss {loss.item():.2f}")
assert loss < 3
