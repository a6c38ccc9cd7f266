"""Trains examples/transformer.py under DDP or fully_shard, and prints its held-out loss.

The arguments are the layout (ddp, full, or hybrid for two replicas), the seed, the steps, and the
hook's options.
"""

import sys
from pathlib import Path

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.nn.parallel import DistributedDataParallel

import gradweave.torch

sys.path.insert(0, str(Path(__file__).parents[2] / "examples"))
import transformer


def lay_out(model, layout):
    if layout == "ddp":
        return DistributedDataParallel(model)
    ranks = dist.get_world_size()
    shape = {"full": (1, ranks), "hybrid": (2, ranks // 2)}[layout]
    mesh = init_device_mesh("cpu", shape, mesh_dim_names=("replicate", "shard"))
    mesh = mesh["shard"] if layout == "full" else mesh
    for module in (*model.body[:2], model):
        fully_shard(module, mesh=mesh, reshard_after_forward=False)
    return model


def main(layout, seed, steps, options):
    gradweave.torch.init_process_group()
    torch.set_num_threads(1)
    torch.manual_seed(seed)
    text, held_out = transformer.load(transformer.DATA)
    model = lay_out(transformer.Transformer(), layout)
    gradweave.torch.attach(model, options)
    for _ in transformer.train(model, text, seed, steps):
        pass
    loss = transformer.held_out_loss(model, held_out)  # on all ranks, for their shards
    if dist.get_rank() == 0:
        print(f"{loss:.4f}")
    dist.destroy_process_group()


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]), sys.argv[4])
