"""The frameworks without a launcher, on the checkpoints that two ranks have left in FOLDER."""

import pytest
import safetensors.torch
import torch
import torch.distributed as dist
import trainers
from trainers import (
    DRIVERS,
    STEPS,
    Module,
    by_accelerate,
    by_lightning,
    by_transformers,
    folder_of,
    lightning_trainer,
    prepared,
    weights,
)

import gradweave as gw
from gradweave._frameworks.training import Training

DRIVE = "codec=drive, bits=2"
each_framework = pytest.mark.parametrize("train", DRIVERS)


# First, since a process that has had an engine cannot fork ranks.
@pytest.mark.parametrize("strategy", ["ddp_fork", "ddp_spawn"])
def test_lightnings_own_processes_give_the_bits_of_torchrun(strategy, tmp_path):
    lightning_trainer(tmp_path, DRIVE, strategy=strategy, devices=2).fit(module := Module())
    saved = torch.load(folder_of(by_lightning, DRIVE) / "epoch=1.ckpt")["state_dict"]
    torch.testing.assert_close(module.state_dict(), saved, atol=0, rtol=0)


@each_framework
def test_one_process_trains_as_without_gradweave(train, tmp_path):
    ours, theirs = (
        weights(train(tmp_path / str(n), options, resumed=folder_of(train, DRIVE)))
        for n, options in enumerate(["codec=drive, staleness=1", None])
    )
    assert torch.equal(ours, theirs)


def test_one_process_loads_the_table_of_two(monkeypatch):
    monkeypatch.setattr(trainers, "llama", trainers.llama_with_table)
    module = Module.load_from_checkpoint(path := trainers.FOLDER / "table.ckpt")
    assert torch.equal(trainers.rows(module), torch.load(trainers.FOLDER / "rows.pt"))

    state, key = torch.load(path)["state_dict"], "model.model.embed_tokens._extra_state"
    state[key] = state[key][:-1]
    with pytest.raises(ValueError, match="cut short"):
        module.load_state_dict(state)
    module.model.model.embed_tokens.close()


def test_the_hook_of_one_process_takes_the_usual_calls(tmp_path):
    _, model, *_ = prepared()
    with pytest.raises(gw.OptionError, match="drove"):
        gw.torch.attach(model, "codec=drove")
    hook = gw.torch.attach(model, "period=30")
    hook.load_state_dict(hook.state_dict())
    hook.save(tmp_path / "hook")
    hook.load(tmp_path / "hook")
    assert (hook.drain(), hook.counters()["bytes_sent"]) == (False, 0)


@pytest.fixture
def _one_rank(monkeypatch):
    for name, value in {"RANK": "0", "LOCAL_RANK": "0", "WORLD_SIZE": "1"}.items():
        monkeypatch.setenv(name, value)
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    yield
    dist.destroy_process_group()


@each_framework
@pytest.mark.usefixtures("_one_rank")
def test_one_rank_takes_over_what_two_have_owed(train, tmp_path, monkeypatch):
    first, name = folder_of(train, "codec=1bit", "fp16"), "lm_head.weight"
    if train is by_lightning:
        state = torch.load(first / "epoch=0.ckpt")["callbacks"]["GradweaveCallback"]
        saved, name = safetensors.torch.load(bytes(state["state"].numpy())), f"model.{name}"
    else:
        folder = first / (f"checkpoint-{STEPS}" if train is by_transformers else "0")
        saved = safetensors.torch.load_file(folder / "gradweave.state")
    owed = saved[f"{name}/value_residual"].mean(0) + saved[f"{name}/total_residual"]
    assert owed.any()

    def load_and_look(training, path, load=Training._load):
        load(training, path)
        loaded.append(training.hook.residual(name).flatten())

    loaded = []
    monkeypatch.setattr(Training, "_load", load_and_look)
    train(tmp_path, "codec=1bit", "fp16", resumed=first)
    torch.testing.assert_close(loaded, [owed], atol=1e-6 * owed.abs().max(), rtol=0)


@pytest.mark.usefixtures("_one_rank")
def test_accelerates_files_of_each_rank_suit_other_ranks_and_codecs():
    accelerator, model, *_ = prepared()
    hook = gw.torch.attach(model, "codec=8bit")
    accelerator.load_state(folder_of(by_accelerate, DRIVE) / "0")
    assert hook.counters()["steps"] == STEPS
