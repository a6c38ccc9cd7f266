"""What shapes and the coding error of `drive` mean for a program that trains."""

from pathlib import Path

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from safetensors.numpy import load_file
from torch import nn
from torch.nn.parallel import DistributedDataParallel as DDP
from twins import DEVICE, FOLDER, ON_GPU, RANK, _process_group, batch, generator, recent  # noqa: F401

import gradweave as gw

RELEASED = Path(__file__).parents[2] / "checkpoint" / "released"
CODECS = "1bit", "2bit", "4bit range=4", "8bit", "drive", "drive bits=3", "topk", "randk", "fp16"


@pytest.mark.parametrize("codec", CODECS)
def test_rows_without_a_gradient_do_not_move(codec):
    model = DDP(nn.Embedding(64, 32, padding_idx=0))
    gw.torch.attach(model, f"codec={codec}")
    optimizer = torch.optim.Adam(model.parameters())
    before = model.module.weight.detach().clone()

    for step in range(200 if codec == "drive" else 10):
        optimizer.zero_grad()
        model(torch.randint(16, (40,), generator=generator(step))).square().sum().backward()
        optimizer.step()
    moved = (model.module.weight != before).any(1).nonzero().flatten().tolist()
    assert moved == list(range(1, 16))


@pytest.mark.skipif(ON_GPU, reason="a GPU's large chunks add scratch")
@pytest.mark.parametrize(
    ("dtype", "copies"), [(torch.float32, 0.8), pytest.param(torch.bfloat16, 1.6, marks=recent)]
)
def test_state_is_small_with_the_spare_for_a_skipped_step(dtype, copies):
    """Of f32 on three ranks: 0.65 copies, or 0.76 with the larger handles of a StarPU for GPUs."""
    model = DDP(nn.Embedding(16384, 768, dtype=dtype))
    before = gw.world().counters()["plan_bytes"]
    hook = gw.torch.attach(model, "codec=drive")
    gradient_bytes = model.module.weight.numel() * model.module.weight.element_size()
    taken = (gw.world().counters()["plan_bytes"] - before) / gradient_bytes
    print(f"{taken:.2f} copies")
    assert 0.5 <= taken <= copies
    hook.close()


class Gradients:
    """A sync of one matrix, whose values depend on the step."""

    def __init__(self, engine=None):
        self.values = torch.zeros(40, 100, device=DEVICE)
        self.sync = gw.Sync({"w": self.values}, "codec=drive nonfinite=skip", engine=engine)

    def step(self, number, factor=1):
        self.values.copy_(batch(number, 40, 100) * factor)
        self.sync.ready("w")
        self.sync.wait()
        return self.values.clone()


def test_the_error_is_undone_by_a_skipped_step_and_ignores_the_loss_scale():
    plain, troubled = Gradients(), Gradients()
    plain.step(0), troubled.step(0)
    assert not troubled.step(1, float("inf") if RANK == 0 else 1).any()
    troubled.sync.set_loss_scale(0.25)
    assert torch.equal(troubled.step(2, 0.25), plain.step(2) / 4)
    assert not plain.sync.residual("w").any()


def test_the_error_resumes_on_as_many_ranks_and_is_dropped_on_others():
    first, resumed = Gradients(), Gradients()
    first.step(0)
    first.sync.save(FOLDER / "errors")
    assert load_file(FOLDER / "errors")["w/coding_error"].view(np.int8).std() > 10
    resumed.sync.load(FOLDER / "errors")
    assert torch.equal(resumed.step(1), first.step(1))

    from mpi4py import MPI

    with gw.Engine(MPI.COMM_WORLD.Split(min(RANK, 1))) as engine:
        other = Gradients(engine)
        other.sync.load(FOLDER / "errors")
        assert not other.step(1, 0).any()
        other.sync.close()


def test_all_that_a_released_checkpoint_owes_is_delivered():
    """Two ranks of release 0.1.0 wrote it, with two steps in flight and a residual that was set."""
    saved = load_file(RELEASED / "drive.safetensors")
    values = np.zeros((8, 12), np.float32)
    with gw.Sync({"w": values}, "codec=drive op=mean staleness=2") as sync:
        sync.load(RELEASED / "drive.safetensors")
        assert len(sync.drain()) == 2
    assert_allclose(values.ravel(), saved["w/results"].sum(0) + saved["w/carry"], atol=1e-5)
