"""Times ResNet-50's steps on a GPU under each way of averaging, and prints Markdown rows.

The contenders take turns, a round lasts as long as its slowest rank, and a figure is the median
round's. The GPU's time is that of rank 0, from PyTorch's profiler. The arguments are the number of
rounds and the hook's options, one string for each contender.
"""

import statistics
import sys
import time

import numpy as np
import torch
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks import debugging_hooks
from torch.nn.parallel import DistributedDataParallel
from torch.profiler import ProfilerActivity, profile

import gradweave
import gradweave.torch

BATCH = 64
WARMUP_STEPS = 3  # DDP rebuilds its buckets in the second
ROUND_STEPS = 5
GLOO, NO_EXCHANGE = "DDP over Gloo", "No exchange"


def convolution(inputs, outputs, size, stride=1):
    layer = nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)
    return nn.Sequential(layer, nn.BatchNorm2d(outputs))


class Bottleneck(nn.Module):
    def __init__(self, inputs, width, stride):
        super().__init__()
        self.narrow, self.middle = (
            convolution(inputs, width, 1),
            convolution(width, width, 3, stride),
        )
        self.widen = convolution(width, 4 * width, 1)
        fits = inputs == 4 * width
        self.shortcut = nn.Identity() if fits else convolution(inputs, 4 * width, 1, stride)

    def forward(self, x):
        return (self.widen(self.middle(self.narrow(x).relu()).relu()) + self.shortcut(x)).relu()


def resnet50():
    """With 25,557,032 parameters in 161 tensors."""
    layers, inputs = [convolution(3, 64, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1)], 64
    for width, blocks in (64, 3), (128, 4), (256, 6), (512, 3):
        for block in range(blocks):
            layers.append(Bottleneck(inputs, width, 2 if block == 0 and width > 64 else 1))
            inputs = 4 * width
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(inputs, 1000))


def make_model(name):
    module = resnet50().to("cuda", memory_format=torch.channels_last)
    model = DistributedDataParallel(module, broadcast_buffers=False, gradient_as_bucket_view=True)
    if name == NO_EXCHANGE:
        model.register_comm_hook(None, debugging_hooks.noop_hook)
    elif name != GLOO:
        gradweave.torch.attach(model, name)
    return model


def seconds_per_step(model, count):
    images = torch.randn(BATCH, 3, 224, 224, device="cuda")
    labels = torch.randint(1000, (BATCH,), device="cuda")
    optimizer = torch.optim.SGD(model.parameters(), 1e-3)
    torch.cuda.synchronize()
    gradweave.barrier()
    start = time.perf_counter()
    for _ in range(count):
        optimizer.zero_grad()
        with torch.autocast("cuda", torch.bfloat16):
            loss = nn.functional.cross_entropy(model(images), labels)
        loss.backward()
        optimizer.step()
    torch.cuda.synchronize()
    seconds = np.array((time.perf_counter() - start) / count)
    return float(gradweave.allreduce("seconds", seconds, "op=max"))


def gpu_work(model):
    """For each kernel or kind of copy, how often a step runs it, and for how many seconds."""
    with profile(activities=[ProfilerActivity.CUDA]) as profiler:
        seconds_per_step(model, ROUND_STEPS)
    return {
        event.key: np.array([event.count, 1e-6 * event.device_time_total]) / ROUND_STEPS
        for event in profiler.key_averages()
        if event.device_time_total > 0
    }


def cell(work, baseline, *words):
    """What `work` has beyond `baseline`, of the kernels or copies that have one of the words."""
    count, seconds = sum(
        (cost for key, cost in work.items() if any(w in key for w in words)), np.zeros(2)
    ) - sum(cost for key, cost in baseline.items() if any(w in key for w in words))
    return f"{1e3 * seconds:.2f} ms in {count:.0f}"


def main(rounds, options):
    gradweave.torch.init_process_group()
    models = {name: make_model(name) for name in [NO_EXCHANGE, GLOO, *options]}
    for model in models.values():
        seconds_per_step(model, WARMUP_STEPS)
    times = [[seconds_per_step(m, ROUND_STEPS) for m in models.values()] for _ in range(rounds)]
    step = dict(zip(models, map(statistics.median, zip(*times, strict=True)), strict=True))
    work = {name: gpu_work(model) for name, model in models.items()}

    if gradweave.world().rank == 0:
        print(
            "| Averaging | Step | Over Gloo | Kernels | Copies on the GPU | To and from the host |"
        )
        for name, seconds in step.items():
            kinds = ["gw::"], ["DtoD"], ["DtoH", "HtoD"]
            cells = [name, f"{1e3 * seconds:.1f} ms", f"{step[GLOO] / seconds:.2f}x"]
            cells += [cell(work[name], work[NO_EXCHANGE], *words) for words in kinds]
            print("|", " | ".join(cells), "|")
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2:])
