"""A table in a model whose dense layer is averaged, beside nn.Embedding under DDP."""

import copy

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel as DDP
from torch.testing import assert_close

import gradweave as gw

RANK = gw.world().rank
WORDS, DIM, LR = 50, 6, 0.5


@pytest.fixture(scope="module", autouse=True)
def _process_group():
    gw.torch.init_process_group()
    yield
    dist.destroy_process_group()


def batches():
    """Of different sizes, with keys that repeat within a rank, that ranks share, and that not."""
    random = torch.Generator().manual_seed(RANK)
    for step in range(8):
        size = 5 + 3 * RANK + step
        yield (
            torch.randint(WORDS - 10, (size,), generator=random),
            torch.randn(size, 2, generator=random),
        )


def descend(optimizer, outputs, targets):
    optimizer.zero_grad()
    nn.functional.mse_loss(outputs, targets).backward()
    optimizer.step()


@pytest.mark.parametrize("sparse", [False, True])
def test_mean_gives_the_updates_of_an_embedding(sparse):
    torch.manual_seed(0)
    embedding, head = nn.Embedding(WORDS, DIM, sparse=sparse), nn.Linear(DIM, 2)
    whole, dense = DDP(nn.Sequential(embedding, head)), DDP(copy.deepcopy(head))
    optimizers = [torch.optim.SGD(model.parameters(), LR) for model in (whole, dense)]
    words, initial = torch.arange(WORDS), embedding.weight.detach().clone()

    with gw.Table("words", DIM, f"op=mean lr={LR}") as table:
        table.insert(words, initial)
        for keys, targets in batches():
            descend(optimizers[0], whole(keys), targets)
            rows = table.pull(keys).requires_grad_()
            descend(optimizers[1], dense(rows), targets)
            table.push(keys, rows.grad)
            assert_close(table.pull(words), embedding.weight.detach())
        assert_close(dense.module.weight, head.weight)
        assert (table.pull(words) - initial).abs().max() > 0.01


@pytest.mark.parametrize(("options", "divisor"), [("", 1), ("op=mean", gw.world().size)])
def test_ranks_with_empty_batches_count(options, divisor):
    keys = torch.tensor([7, 7] if RANK == 0 else [], dtype=torch.int64)
    with gw.Table("words", 1, f"init=zero lr=1 {options}") as table:
        table.push(keys, torch.full((len(keys), 1), 3.0))
        assert table.pull(torch.tensor([7])).item() == -6 / divisor


def test_a_module_answers_one_ranks_lookups_under_mpi_too():
    embedding = gw.torch.Embedding("words", 1, "init=zero")
    optimizer = torch.optim.SGD(embedding.parameters(), gw.world().size)
    if RANK == 0:
        embedding(torch.arange(WORDS)).sum().backward()
    dist.barrier()
    optimizer.step()
    assert_close(embedding(torch.arange(WORDS)), -torch.ones(WORDS, 1))
    embedding.close()
