"""A training loop as users write it, for the suites that let the optimizer move the weights."""

import contextlib
import copy
from dataclasses import dataclass, field

import torch
from torch import nn
from torch.nn.parallel import DistributedDataParallel as DDP
from torch.utils.checkpoint import checkpoint
from twins import DEVICE, RANK, RANKS, batch, grad_scaler

import gradweave as gw


class Net(nn.Module):
    """Autograd saves the filter's and the norm's weights themselves, and views of the others."""

    def __init__(self, reentrant=None):
        super().__init__()
        torch.manual_seed(0)
        self.reentrant = reentrant
        self.filter = nn.Conv2d(2, 2, 3, padding=1).to(memory_format=torch.channels_last)
        self.trunk = nn.Sequential(nn.Linear(24, 24), nn.LayerNorm(24), nn.Tanh())
        self.heads = nn.ModuleList([nn.Linear(24, 3), nn.Linear(24, 3)])
        self.trunk[0].bias.requires_grad = False
        self.to(DEVICE)

    def forward(self, images, heads=(0, 1)):
        values = self.filter(images).flatten(1)
        if self.reentrant is None:
            values = self.trunk(values)
        else:
            values = checkpoint(self.trunk, values, use_reentrant=self.reentrant)
        return sum(self.heads[head](values) for head in heads)


def images(number):
    return batch(number, 6, 2, 3, 4).to(DEVICE)


def loss_of(model, number, heads=(0, 1)):
    return (model(images(number), heads) - 1).square().mean()


def trained(module):
    return [parameter for parameter in module.parameters() if parameter.requires_grad]


def weights_of(module):
    module = getattr(module, "module", module)
    return {name: p.detach().to("cpu", copy=True) for name, p in module.named_parameters()}


def mean(values):
    return gw.allreduce(f"mean of {values.shape}", values.contiguous().clone()) / RANKS


def sgd(module):
    return [torch.optim.SGD(trained(module), 0.05, momentum=0.9)]


def adamw(module, **settings):
    # A large epsilon keeps it from blowing up differences of rounding.
    return [torch.optim.AdamW(trained(module), 0.02, eps=1e-3, **settings)]


def two(module):
    matrices, rest = ([p for p in trained(module) if (p.dim() > 1) == b] for b in (True, False))
    return [torch.optim.RMSprop(matrices, 0.005, eps=1e-3), torch.optim.SGD(rest, 0.05, 0.5)]


@dataclass
class Recipe:
    optimizers: object = sgd
    given: bool = False
    clip: object = None
    scales: bool = False
    passes: int = 1
    no_sync: bool = False
    closure: bool = False
    heads: tuple = (0, 1)
    reentrant: bool | None = None
    settings: dict = field(default_factory=dict)


def by_norm(parameters):
    nn.utils.clip_grad_norm_(parameters, 0.3)


def by_value(parameters):
    nn.utils.clip_grad_value_(parameters, 0.02)


class Trainer:
    """Without options there is no DDP and no hook."""

    def __init__(self, recipe, options=None, wrap=lambda model: model):
        self.recipe, self.module = recipe, Net(recipe.reentrant)
        self.model = self.module if options is None else wrap(DDP(self.module, **recipe.settings))
        self.optimizers = recipe.optimizers(self.module)
        self.schedulers = [torch.optim.lr_scheduler.ExponentialLR(o, 0.9) for o in self.optimizers]
        self.scaler = grad_scaler() if recipe.scales else None
        if options is not None:
            given = self.optimizers if recipe.given else None
            self.hook = gw.torch.attach(self.model, options, optimizer=given)

    def backward(self, step, spoil=1):
        recipe = self.recipe
        self.module.zero_grad(set_to_none=True)
        for number in range(recipe.passes):
            quiet = recipe.no_sync and number < recipe.passes - 1 and self.model is not self.module
            with self.model.no_sync() if quiet else contextlib.nullcontext():
                loss = loss_of(self.model, step * recipe.passes + number, recipe.heads) * spoil
                (self.scaler.scale(loss) if self.scaler else loss).backward()
        if recipe.clip:
            for optimizer in self.optimizers if self.scaler else ():
                self.scaler.unscale_(optimizer)
            recipe.clip(trained(self.module))

    def step(self, step, spoil=1):
        if self.recipe.closure:
            self.optimizers[0].step(closure=lambda: self.backward(step))
        else:
            self.backward(step, spoil)
            for optimizer in self.optimizers:
                self.scaler.step(optimizer) if self.scaler else optimizer.step()
        if self.scaler:
            self.scaler.update()
        for scheduler in self.schedulers:
            scheduler.step()
        return weights_of(self.module)

    def run(self, *steps):
        return [self.step(step) for step in range(*steps)]

    def resume_from(self, old, carry):
        """`carry` takes the hook's state over."""
        for mine, theirs in zip(self.parts(), old.parts(), strict=True):
            mine.load_state_dict(copy.deepcopy(theirs.state_dict()))
        carry(old.hook, self.hook)
        return self

    def parts(self):
        return [self.module, *self.optimizers, *self.schedulers, *filter(None, [self.scaler])]


def overflow_on_rank_0():
    return float("inf") if RANK == 0 else 1
