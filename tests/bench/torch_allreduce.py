"""Times gradweave.allreduce beside Gloo's on torch tensors, and prints Markdown rows.

The two take turns. A round counts its slowest rank's median call, since with a core a rank, many of
Gloo's wait for a tick of the scheduler. A figure is the median round's.
The arguments are the number of rounds, and the label of the hosts.
"""

import functools
import statistics
import sys
import timeit

import numpy as np
import torch
import torch.distributed as dist

import gradweave
import gradweave.torch

SIZES = {"4 KiB": 4 << 10, "256 KiB": 256 << 10, "4 MiB": 4 << 20, "100 MB": 100_000_000}
ROUND_BYTES, MOST_CALLS = 8 << 20, 100


def seconds_per_call(reduce, calls):
    gradweave.barrier()
    seconds = np.array(statistics.median(timeit.repeat(reduce, number=1, repeat=calls)))
    return float(gradweave.allreduce("seconds", seconds, "op=max"))


def duration(seconds):
    return f"{1e6 * seconds:.0f} µs" if seconds < 1e-3 else f"{1e3 * seconds:.1f} ms"


def main(rounds, hosts):
    torch.set_num_threads(1)
    gradweave.torch.init_process_group()
    world = gradweave.world()
    for label, size in SIZES.items():
        values = torch.empty(size // 4)
        contenders = [
            functools.partial(dist.all_reduce, values),
            functools.partial(gradweave.allreduce, label, values),
        ]
        for reduce in contenders:  # the first call also makes the plan
            values.fill_(1)
            reduce()
            assert (values == world.size).all()
        values.zero_()  # which stays finite, however often it is summed
        calls = min(max(ROUND_BYTES // size, 1), MOST_CALLS)
        times = [[seconds_per_call(each, calls) for each in contenders] for _ in range(rounds)]
        gloo, ours = map(statistics.median, zip(*times, strict=True))
        if world.rank == 0:
            print(
                f"| {hosts} | {label} | {duration(gloo)} | {duration(ours)} | {gloo / ours:.2f}x |"
            )
    dist.destroy_process_group()


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2])
