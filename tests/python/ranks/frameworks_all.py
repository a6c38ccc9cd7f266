"""What holds alike for Transformers, Accelerate and Lightning, on two ranks."""

import runpy
import shutil
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
import trainers
from accelerate.state import AcceleratorState
from frameworks import DRIVE, LOCAL, STALE, is_same_on_all_ranks, on_rank_0, whole_run
from trainers import (
    DRIVERS,
    FOLDER,
    STEPS,
    by_accelerate,
    by_ddp,
    by_lightning,
    llama,
    transformers_trainer,
    weights,
)

import gradweave as gw

each_framework = pytest.mark.parametrize("train", DRIVERS)


@each_framework
@pytest.mark.parametrize("mode", ["no", "bf16", "fp16", "fsdp"])
def test_without_a_codec_the_weights_are_the_frameworks_own(train, mode):
    ours, theirs = (whole_run(train, options, mode)[1] for options in ("", None))
    assert torch.equal(ours, theirs)
    assert not torch.equal(ours, weights(llama()))


@pytest.mark.parametrize("options", [DRIVE, STALE])
def test_the_weights_are_those_of_bare_ddp_with_the_hook(options):
    bare = weights(by_ddp(options))
    assert [torch.equal(whole_run(train, options)[1], bare) for train in DRIVERS] == [True] * 3
    assert not torch.equal(bare, whole_run(by_accelerate, "")[1])


@each_framework
@pytest.mark.parametrize(
    ("options", "mode"),
    [(DRIVE, "no"), (DRIVE, "fsdp"), (STALE, "no"), (LOCAL, "fp16"), ("codec=1bit", "fp16")],
)
def test_a_resumed_run_ends_with_the_same_bits(train, options, mode, folder):
    first, whole = whole_run(train, options, mode)
    assert torch.equal(weights(train(folder, options, mode, resumed=first)), whole)
    assert is_same_on_all_ranks(whole)


def test_the_scaler_of_those_runs_skips_some_steps(folder):
    trainer = transformers_trainer(folder, None, "fp16", save_strategy="no")
    callback = gw.transformers.attach(trainer, "codec=1bit")
    trainer.train()
    assert 0 < callback.hook.counters()["nonfinite_steps"] < STEPS + 1


@each_framework
def test_checkpoints_go_between_runs_with_and_without_gradweave(train, folder):
    plain, whole = whole_run(train, None)
    assert torch.equal(weights(train(folder / "with", "", resumed=plain)), whole)
    assert is_same_on_all_ranks(weights(train(folder / "local", LOCAL, resumed=plain)))
    ours, whole = whole_run(train, "")
    assert torch.equal(weights(train(folder / "without", None, resumed=ours)), whole)


@each_framework
@pytest.mark.parametrize("options", [None, DRIVE])
def test_a_checkpoint_has_all_rows_of_a_table(train, options, folder, monkeypatch):
    monkeypatch.setattr(trainers, "llama", trainers.llama_with_table)
    whole = train(folder, options)
    dist.barrier()
    resumed = train(folder / "next", options, resumed=folder)
    assert trainers.rows(whole).any(1).sum() > 16
    assert torch.equal(trainers.rows(resumed), trainers.rows(whole))
    assert torch.equal(weights(resumed), weights(whole))
    if (train, options) == (by_lightning, None):  # for frameworks_alone.py
        on_rank_0(shutil.copy, folder / "epoch=1.ckpt", FOLDER / "table.ckpt")
        on_rank_0(torch.save, trainers.rows(whole), FOLDER / "rows.pt")


@pytest.mark.parametrize("name", ["transformers", "accelerate"])
def test_guide(name, folder, monkeypatch):
    folder.mkdir(exist_ok=True)
    monkeypatch.chdir(folder)
    AcceleratorState._reset_state(reset_partial_state=True)
    runpy.run_path(Path(__file__).parents[3] / f"examples/with_{name}.py")
    dist.barrier()
    assert list(folder.rglob("gradweave.*"))
