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
from torch.distributed.algorithms.ddp_comm_hooks import debugging_hooks, default_hooks
from torch.distributed.algorithms.ddp_comm_hooks import powerSGD_hook as power_sgd
from torch.nn.parallel import DistributedDataParallel

import gradweave
import gradweave.torch

sys.path.insert(0, str(Path(__file__).parents[2] / "examples"))
import fashion

WARMUP_STEPS = 3  # DDP rebuilds its buckets in the second, and PowerSGD starts in the third
ROUND_STEPS = 6

GLOO, POWER_SGD, FP16, NO_EXCHANGE = "DDP over Gloo", "PowerSGD hook", "fp16 hook", "No exchange"
CONTENDERS = {
    False: [GLOO, FP16, POWER_SGD, "`codec=none`", "`codec=4bit`", "`codec=drive`", NO_EXCHANGE],
    True: [GLOO, POWER_SGD, "`codec=drive`", NO_EXCHANGE],
}


def make_model(name, as_view):
    one_bucket = {"bucket_cap_mb": 100} if name == POWER_SGD else {}
    # Older releases keep the first bucket at this size, whatever the cap.
    torch.distributed._DEFAULT_FIRST_BUCKET_BYTES = one_bucket.get("bucket_cap_mb", 1) << 20
    model = DistributedDataParallel(
        fashion.network(), gradient_as_bucket_view=as_view, **one_bucket
    )
    if name == POWER_SGD:
        state = power_sgd.PowerSGDState(None, matrix_approximation_rank=4, start_powerSGD_iter=2)
        model.register_comm_hook(state, power_sgd.powerSGD_hook)
    elif name == FP16:
        model.register_comm_hook(None, default_hooks.fp16_compress_hook)
    elif name == NO_EXCHANGE:
        model.register_comm_hook(None, debugging_hooks.noop_hook)
    elif name != GLOO:
        gradweave.torch.attach(model, name.strip("`"))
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
    data = fashion.batches(*fashion.load(fashion.DATA, "train"), seed=0)
    runs = {
        (name, as_view): fashion.train(make_model(name, as_view), data, fashion.STEPS)
        for as_view, names in CONTENDERS.items()
        for name in names
    }
    for steps in runs.values():
        seconds_per_step(steps, WARMUP_STEPS)
    times = [[seconds_per_step(s, ROUND_STEPS) for s in runs.values()] for _ in range(rounds)]

    step = dict(zip(runs, map(statistics.median, zip(*times, strict=True)), strict=True))
    if gradweave.world().rank == 0:
        for (name, as_view), seconds in step.items():
            ratios = [f"{step[peer, as_view] / seconds:.2f}x" for peer in (GLOO, POWER_SGD)]
            ratios.append(f"{seconds / step[NO_EXCHANGE, as_view]:.2f}x")
            cells = [name, str(as_view), f"{1e3 * seconds:.1f} ms", *ratios]
            print("|", " | ".join(cells), "|")
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    main(int(sys.argv[1]))
