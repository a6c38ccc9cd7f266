"""Times the steps of examples/fashion.py under each way of averaging, and prints Markdown rows.

The contenders take turns, a round lasts as long as its slowest rank, and a figure is the median
round's. The argument is the number of rounds.
"""

import itertools
import statistics
import sys
import time
from pathlib import Path

import numpy as np
import torch
from torch.distributed.algorithms.ddp_comm_hooks import default_hooks, powerSGD_hook
from torch.nn.parallel import DistributedDataParallel

import gradweave
import gradweave.torch

sys.path.insert(0, str(Path(__file__).parents[2] / "examples"))
import fashion

WARMUP_STEPS = 4  # DDP rebuilds its buckets in the second, and PowerSGD starts in the third
ROUND_STEPS = 8


def plain():
    return DistributedDataParallel(fashion.network())


def fp16():
    model = plain()
    model.register_comm_hook(None, default_hooks.fp16_compress_hook)
    return model


def power_sgd():
    """In one bucket. Older releases keep the first small whatever the cap, so this comes last."""
    torch.distributed._DEFAULT_FIRST_BUCKET_BYTES = 100 << 20
    model = DistributedDataParallel(fashion.network(), bucket_cap_mb=100)
    state = powerSGD_hook.PowerSGDState(None, matrix_approximation_rank=4, start_powerSGD_iter=2)
    model.register_comm_hook(state, powerSGD_hook.powerSGD_hook)
    return model


def woven(options):
    model = plain()
    gradweave.torch.attach(model, options)
    return model


def seconds_per_step(steps, count):
    gradweave.allreduce("start", np.zeros(1))
    start = time.perf_counter()
    for _ in itertools.islice(steps, count):
        pass
    seconds = np.array((time.perf_counter() - start) / count)
    return float(gradweave.allreduce("seconds", seconds, "op=max"))


def main(rounds):
    torch.set_num_threads(1)
    gradweave.torch.init_process_group()
    models = {
        "No exchange": fashion.network(),
        "DDP over Gloo": plain(),
        "Its fp16 hook": fp16(),
        **{f"`codec={codec}`": woven(f"codec={codec}") for codec in ("none", "4bit", "drive")},
        "Its PowerSGD hook": power_sgd(),
    }
    data = fashion.batches(*fashion.load(fashion.DATA, "train"), seed=0)
    runs = {name: fashion.train(model, data, fashion.STEPS) for name, model in models.items()}
    for steps in runs.values():
        seconds_per_step(steps, WARMUP_STEPS)
    times = [[seconds_per_step(s, ROUND_STEPS) for s in runs.values()] for _ in range(rounds)]

    step = dict(zip(runs, map(statistics.median, zip(*times, strict=True)), strict=True))
    if gradweave.world().rank == 0:
        for name in sorted(step, key=step.get, reverse=True):
            ratios = (step[peer] / step[name] for peer in ("DDP over Gloo", "Its PowerSGD hook"))
            print(f"| {name} | {1e3 * step[name]:.1f} ms |", *(f"{r:.2f}x |" for r in ratios))
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    main(int(sys.argv[1]))
