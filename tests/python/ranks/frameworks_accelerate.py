"""Accelerate, on two ranks."""

import torch
import torch.distributed as dist
from accelerate.tracking import GeneralTracker
from accelerate.utils import ProjectConfiguration
from frameworks import MODEL_BYTES, RANK, STALE, is_same_on_all_ranks, on_rank_0
from trainers import (
    STEPS,
    accelerate_epoch,
    prepared,
    weights,
)

import gradweave as gw


class Tracker(GeneralTracker):
    name, requires_logging_directory, tracker = "list", False, None

    def log(self, values, step):
        self.values = values


def test_accelerate_logs_the_bytes_and_names_its_own_checkpoints(folder):
    naming = ProjectConfiguration(folder, automatic_checkpoint_naming=True, total_limit=1)
    accelerator, *run = prepared(project_config=naming, log_with=(tracker := Tracker()))
    accelerator.init_trackers("run")
    hook = gw.torch.attach(run[0], STALE)
    for _ in range(2):
        accelerate_epoch(accelerator, *run)
        dist.barrier()
        accelerator.save_state()
    accelerator.log({"loss": 1})
    if RANK == 0:
        assert tracker.values["gradweave_bytes_saved"] > 0.7 * 2 * STEPS * MODEL_BYTES
        assert tracker.values["loss"] == 1

    ends = []
    for _ in range(2):  # with a gradient in flight
        accelerate_epoch(accelerator, *run)
        ends.append(weights(run[0]))
        dist.barrier()
        accelerator.load_state()
    assert torch.equal(*ends)

    hook.close()
    accelerator.log({"loss": 2})
    assert RANK != 0 or tracker.values == {"loss": 2}


def test_rank_0_may_save_alone_over_an_earlier_checkpoint(folder):
    accelerator, *run = prepared()
    gw.torch.attach(run[0], STALE)
    accelerator.save_state(folder)
    accelerate_epoch(accelerator, *run)
    on_rank_0(accelerator.save_state, folder)

    accelerator, *run = prepared(seed=1)
    hook = gw.torch.attach(run[0], STALE)
    accelerator.load_state(folder)
    assert (hook.counters()["steps"], hook.counters()["lag"]) == (STEPS, 1)
    accelerate_epoch(accelerator, *run)
    assert is_same_on_all_ranks(weights(run[0]))


def test_each_of_several_models_keeps_its_own_state(folder):
    def two_hooks():
        accelerator, *run = prepared()
        other = accelerator.prepare(torch.nn.Linear(64, 64))
        hooks = gw.torch.attach(run[0], "codec=1bit"), gw.torch.attach(other, "codec=1bit")
        return accelerator, run, other, hooks

    accelerator, run, other, saved = two_hooks()
    accelerate_epoch(accelerator, *run)
    other(torch.randn(4, 64)).sum().backward()
    accelerator.save_state(folder)
    dist.barrier()
    accelerator, run, other, loaded = two_hooks()
    accelerator.load_state(folder)
    for old, new, name in zip(saved, loaded, ["lm_head.weight", "weight"], strict=True):
        assert old.residual(name).any()
        assert torch.equal(old.residual(name), new.residual(name))
