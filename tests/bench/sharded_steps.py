"""Times a fully_shard model's step with and without the hook, and prints Markdown rows.

The contenders take turns, a round lasts as long as its slowest rank, and a figure is the median
round's. The arguments are the number of rounds, the hosts, and a label for the rows.
"""

import statistics
import sys
import time

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

import gradweave.torch

LAYERS, WIDTH, BATCH = 8, 1024, 4
ROUND_STEPS = 2
CONTENDERS = None, "codec=none", "codec=drive bits=2"


def make_step(mesh, options):
    torch.manual_seed(0)
    layers = [nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.ReLU()) for _ in range(LAYERS)]
    model = nn.Sequential(*layers)
    for module in (*layers, model):
        fully_shard(module, mesh=mesh)
    if options is not None:
        gradweave.torch.attach(model, options)
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    torch.manual_seed(dist.get_rank())

    def step():
        optimizer.zero_grad()
        model(torch.randn(BATCH, WIDTH)).square().mean().backward()
        optimizer.step()

    return step


def seconds_per_step(step, count):
    dist.barrier()
    start = time.perf_counter()
    for _ in range(count):
        step()
    seconds = torch.tensor((time.perf_counter() - start) / count)
    dist.all_reduce(seconds, dist.ReduceOp.MAX)
    return float(seconds)


def main(rounds, hosts, label):
    torch.set_num_threads(1)
    gradweave.torch.init_process_group()
    ranks = dist.get_world_size()
    meshes = {
        "Full": init_device_mesh("cpu", (ranks,)),
        "Hybrid": init_device_mesh("cpu", (hosts, ranks // hosts), mesh_dim_names=("hosts", "own")),
    }
    for sharding, mesh in meshes.items():
        steps = [make_step(mesh, options) for options in CONTENDERS]
        for step in steps:
            step()
        times = [[seconds_per_step(step, ROUND_STEPS) for step in steps] for _ in range(rounds)]
        medians = list(map(statistics.median, zip(*times, strict=True)))
        if dist.get_rank() == 0:
            cells = [f"{1e3 * each:.0f} ms" for each in medians]
            print(
                "|", " | ".join([label, sharding, *cells, f"{medians[0] / medians[-1]:.2f}x"]), "|"
            )
    dist.destroy_process_group()


if __name__ == "__main__":
    main(int(sys.argv[1]), int(sys.argv[2]), sys.argv[3])
