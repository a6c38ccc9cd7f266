"""Times a step of one model on three kinds of EmbeddingBag, and prints Markdown rows.

The model sums a bag of rows from each table, and gives the sums to a linear layer under DDP. All
kinds start from the same weights, take SGD's steps on the same batches, and must end at the same
loss. Key k of a table's million is drawn in proportion to k^-1.05, and the keys are then shuffled.

Gradweave runs with and without its hook, which takes the linear layer's gradients from Gloo.
TorchRec shards the tables row-wise, looks all up in one call, and has SGD fused into its backward
pass. Its batches are made beforehand. It is left out if it cannot be imported.

The contenders take turns, a round lasts as long as its slowest rank, and a figure is the median
round's. The arguments are the number of rounds, and the label of the hosts.
"""

import importlib.util
import math
import statistics
import sys
import time

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

import gradweave.torch

KEYS, DIM, EXPONENT, RATE = 1_000_000, 64, 1.05, 0.01
SHAPES = [(1, 4096, 20), (4, 2048, 10), (4, 2048, 1)]  # tables, bags a rank, keys a bag
WARMUP_STEPS, ROUND_STEPS = 3, 5


class Model(nn.Module):
    def __init__(self, bags, tables):
        super().__init__()
        torch.manual_seed(0)
        self.bags, self.head = bags, nn.Linear(tables * DIM, 1)

    def forward(self, batch):
        if isinstance(self.bags, nn.ModuleList):
            sums = torch.cat([bag(keys) for bag, keys in zip(self.bags, batch, strict=True)], 1)
        else:
            sums = self.bags(batch).values()
        return (self.head(sums) - 1).square().mean()


def under_ddp(bags, weight, batches):
    for bag in bags:
        bag.load_state_dict({"weight": weight})
    return DistributedDataParallel(Model(nn.ModuleList(bags), len(bags))), batches


def with_gradweave(tables, weight, batches):
    bags = [gradweave.torch.EmbeddingBag(f"t{i}", DIM, mode="sum") for i in range(tables)]
    return under_ddp(bags, weight, batches)


def with_the_hook_too(tables, weight, batches):
    model, batches = with_gradweave(tables, weight, batches)
    gradweave.torch.attach(model)
    return model, batches


def with_sparse_gradients(tables, weight, batches):
    bags = [nn.EmbeddingBag(KEYS, DIM, mode="sum", sparse=True) for _ in range(tables)]
    return under_ddp(bags, weight, batches)


def with_torchrec(tables, weight, batches):
    import torchrec
    from torch.distributed.optim import _apply_optimizer_in_backward
    from torchrec.distributed import DistributedModelParallel, sharding_plan
    from torchrec.distributed.types import ShardingPlan

    names, ranks = [f"t{i}" for i in range(tables)], dist.get_world_size()
    configs = [torchrec.EmbeddingBagConfig(KEYS, DIM, name, feature_names=[name]) for name in names]
    bags = torchrec.EmbeddingBagCollection(configs, device=torch.device("meta"))
    _apply_optimizer_in_backward(torch.optim.SGD, bags.parameters(), {"lr": RATE})
    rows = {name: sharding_plan.row_wise() for name in names}
    plan = sharding_plan.construct_module_sharding_plan(
        bags, rows, local_size=ranks, world_size=ranks, device_type="cpu"
    )
    model = DistributedModelParallel(
        Model(bags, tables), device=torch.device("cpu"), plan=ShardingPlan({"bags": plan})
    )
    for table in model.module.bags.state_dict().values():
        for shard in table.local_shards():
            shard.tensor.copy_(weight[shard.metadata.shard_offsets[0] :][: len(shard.tensor)])
    lengths = torch.full((batches[0][..., 0].numel(),), batches[0].shape[2], dtype=torch.int32)
    jagged = torchrec.KeyedJaggedTensor.from_lengths_sync
    return model, [jagged(names, batch.flatten(), lengths) for batch in batches]


def losses(model, batches):
    optimizer = torch.optim.SGD(model.parameters(), RATE)
    for batch in batches:
        optimizer.zero_grad()
        loss = model(batch)
        loss.backward()
        optimizer.step()
        yield loss.item()


def time_steps(steps, count):
    """The seconds of a step, and the last loss."""
    dist.barrier()
    start = time.perf_counter()
    loss = [next(steps) for _ in range(count)][-1]
    seconds = torch.tensor((time.perf_counter() - start) / count)
    dist.all_reduce(seconds, dist.ReduceOp.MAX)
    return seconds.item(), loss


def race(contenders, shape, rounds):
    torch.manual_seed(0)
    weight, shuffled = torch.randn(KEYS, DIM) / DIM, torch.randperm(KEYS)
    torch.manual_seed(1 + dist.get_rank())
    shape_of_all = (WARMUP_STEPS + rounds * ROUND_STEPS, *shape)
    odds = torch.arange(1, KEYS + 1, dtype=torch.float64) ** -EXPONENT
    batches = shuffled[odds.multinomial(math.prod(shape_of_all), True)].view(shape_of_all)

    runs = [losses(*make(shape[0], weight, batches)) for make in contenders]
    for steps in runs:
        time_steps(steps, WARMUP_STEPS)
    results = [[time_steps(steps, ROUND_STEPS) for steps in runs] for _ in range(rounds)]
    ends = [loss for _, loss in results[-1]]
    assert all(math.isclose(loss, ends[0], rel_tol=1e-3) for loss in ends), ends
    return [statistics.median(seconds for seconds, _ in run) for run in zip(*results, strict=True)]


def main(rounds, label):
    torch.set_num_threads(1)
    gradweave.torch.init_process_group()
    contenders = [with_the_hook_too, with_gradweave, with_sparse_gradients]
    if importlib.util.find_spec("torchrec"):
        contenders.append(with_torchrec)
    for shape in SHAPES:
        own, *peers = race(contenders, shape, rounds)
        cells = [f"{1e3 * seconds:.1f} ms ({seconds / own:.2f}x)" for seconds in peers]
        cells = [label, " x ".join(map(str, shape)), f"{1e3 * own:.1f} ms", *cells, "not run"]
        if dist.get_rank() == 0:
            print("|", " | ".join(cells[:6]), "|", flush=True)
    dist.destroy_process_group()


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2])
