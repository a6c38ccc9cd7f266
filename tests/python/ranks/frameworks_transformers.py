"""The Trainer of Transformers, on two ranks."""

import functools
import json
import os
import shutil
import signal
from unittest import mock

import pytest
import torch
import torch.distributed as dist
import transformers
from frameworks import (
    DRIVE,
    FILE,
    LOCAL,
    MODEL_BYTES,
    RANK,
    STALE,
    is_same_on_all_ranks,
    late,
    on_rank_0,
    saved_weights,
    whole_run,
)
from trainers import (
    STEPS,
    Module,
    by_transformers,
    lightning_trainer,
    llama,
    transformers_trainer,
    weights,
)

import gradweave as gw


def test_the_saved_state_matters(folder):
    first, whole = whole_run(by_transformers, DRIVE)
    without = functools.partial(shutil.copytree, ignore=shutil.ignore_patterns(FILE))
    on_rank_0(without, first, folder / "first")
    resumed = by_transformers(folder, DRIVE, resumed=folder / "first")
    assert not torch.equal(weights(resumed), whole)


def test_rank_0_may_move_to_a_host_that_lacks_the_file(folder):
    first, whole = whole_run(by_transformers, DRIVE)
    dist.barrier()
    own = folder / f"host {RANK}"
    shutil.copytree(first, own, ignore=shutil.ignore_patterns(FILE) if RANK == 0 else None)
    assert torch.equal(weights(by_transformers(folder, DRIVE, resumed=own)), whole)


def test_hosts_need_no_shared_folder(folder, monkeypatch):
    monkeypatch.setenv("LOCAL_RANK", "0")
    transformers_trainer(folder / f"host {RANK}", DRIVE, save_on_each_node=True).train()
    saved = [folder / f"host {rank}" / f"checkpoint-{STEPS}" for rank in range(2)]
    on_rank_0(shutil.copy, saved[0] / "model.safetensors", saved[1])  # which only rank 0 writes
    assert not (saved[1] / FILE).exists()
    resumed = by_transformers(folder / f"next {RANK}", DRIVE, resumed=saved[RANK].parent)
    assert torch.equal(weights(resumed), whole_run(by_transformers, DRIVE)[1])


class Evaluations(transformers.TrainerCallback):
    def __init__(self):
        self.weights = {}

    def on_evaluate(self, args, state, control, model, **_):
        self.weights[state.global_step] = weights(model)


@late
def test_transformers_evaluates_saves_and_ends_with_the_best_model(options, folder):
    each_time = {"eval_strategy": "steps", "save_strategy": "steps", "eval_steps": 2}
    best = {"load_best_model_at_end": True, "greater_is_better": True}  # so an early one
    trainer = transformers_trainer(
        folder, options, **each_time, **best, save_steps=2, save_total_limit=2
    )
    trainer.add_callback(seen := Evaluations())
    trainer.train()
    assert all(map(is_same_on_all_ranks, seen.weights.values()))
    assert torch.equal(weights(trainer.model), seen.weights[2])
    dist.barrier()
    assert sorted(path.parent.name for path in folder.rglob(f"*{FILE}")) == [
        "checkpoint-2",
        "checkpoint-6",
    ]
    for step in 2, 6:
        assert torch.equal(saved_weights(folder / f"checkpoint-{step}"), seen.weights[step])

    # A second train() goes on from the best weights, and does not return to the last.
    trainer.optimizer.param_groups[0].update(lr=0, initial_lr=0)
    trainer.optimizer.param_groups[0]["weight_decay"] = 0
    trainer.train()
    torch.testing.assert_close(weights(trainer.model), seen.weights[2], atol=1e-7, rtol=0)


@late
def test_the_last_updates_arrive_without_a_save(options, folder):
    settings = {"num_train_epochs": 1, "save_strategy": "no"}
    trainer = transformers_trainer(folder, options, **settings)
    trainer.train()
    saver = transformers_trainer(folder, options, num_train_epochs=1, save_only_model=True)
    saver.train()
    assert torch.equal(weights(trainer.model), saved_weights(folder / f"checkpoint-{STEPS}"))
    assert not list(folder.rglob(f"*{FILE}"))
    assert trainer.callback_handler.callbacks[0].hook.counters()["lag"] == 0

    module = Module()
    lightning_trainer(folder, options, max_epochs=1, enable_checkpointing=False).fit(module)
    assert torch.equal(weights(module), weights(trainer.model))


def test_weights_that_were_replaced_in_a_checkpoint_count(folder):
    first, _ = whole_run(by_transformers, LOCAL, "fp16")
    on_rank_0(shutil.copytree, first / f"checkpoint-{STEPS}", folder / "edited")
    on_rank_0(shutil.copy, first / f"checkpoint-{2 * STEPS}/model.safetensors", folder / "edited")
    trainer = transformers_trainer(folder, LOCAL, "fp16", num_train_epochs=1)
    trainer.train(str(folder / "edited"))
    assert torch.equal(weights(trainer.model), saved_weights(folder / "edited"))


def test_a_crash_in_a_save_leaves_no_checkpoint_without_the_state(folder, monkeypatch):
    def crash(*_, **__):
        raise OSError("the disk is full")

    trainer = transformers_trainer(folder, DRIVE)
    with monkeypatch.context() as patches:
        patches.setattr(gw.transformers.Training, "save", crash)
        with pytest.raises(OSError, match="full"):
            trainer.train()
    dist.barrier()
    assert not list(folder.glob("checkpoint-*"))

    trainer = transformers_trainer(folder, DRIVE)
    trainer._save_rng_state = crash
    with pytest.raises(OSError, match="full"):
        trainer.train()
    dist.barrier()
    assert (folder / f"checkpoint-{STEPS}" / FILE).exists()


@pytest.mark.parametrize("options", [STALE, LOCAL])
def test_a_sigterm_on_one_rank_has_transformers_save_all_state(options, folder):
    class Preempted(transformers.TrainerCallback):
        def on_step_begin(self, args, state, control, **_):
            if RANK == 1 and state.global_step == STEPS - 1:
                with mock.patch("threading.Timer") as timer:
                    signal.raise_signal(signal.SIGTERM)
                timer.call_args.args[1]()  # its wait is over

    trainer = transformers_trainer(folder, options, enable_jit_checkpoint=True, save_strategy="no")
    trainer.add_callback(Preempted())
    assert trainer.train().global_step == STEPS
    dist.barrier()
    assert not list(folder.rglob("*incomplete*"))
    resumed = by_transformers(folder / "next", options, resumed=folder)
    assert torch.equal(weights(resumed), whole_run(by_transformers, options)[1])


@pytest.mark.parametrize(
    "settings",
    [
        {"activation_checkpointing": True},
        {"activation_checkpointing": True, "activation_checkpointing_kwargs": {"use_reentrant": 1}},
        {"torch_compile": True, "torch_compile_backend": "eager"},
    ],
)
def test_recomputing_and_compiling_change_nothing(settings, folder, monkeypatch):
    monkeypatch.setattr(os, "environ", os.environ.copy())  # where torch_compile leaves a mark
    trainer = transformers_trainer(folder, STALE, **settings)
    trainer.train()
    assert torch.equal(weights(trainer.model), whole_run(by_transformers, STALE)[1])


def test_each_new_model_gets_a_new_hook(folder):
    trainer = transformers_trainer(folder, DRIVE, given={"model_init": lambda: llama()})
    results = [(trainer.train().metrics, weights(trainer.model)) for _ in range(2)]
    assert len({metrics["gradweave_bytes_sent"] for metrics, _ in results}) == 1
    assert torch.equal(results[0][1], results[1][1])


@pytest.mark.parametrize(("options", "most_sent"), [(DRIVE, 1 / 8), (LOCAL, 1 / 2)])
def test_the_log_of_transformers_has_the_bytes(options, most_sent):
    folder, _ = whole_run(by_transformers, options, "fp16" if options == LOCAL else "no")
    dist.barrier()
    state = json.loads((folder / f"checkpoint-{2 * STEPS}/trainer_state.json").read_text())
    assert len(state["log_history"]) == 2
    for entry in state["log_history"]:
        sent, saved = entry["gradweave_bytes_sent"], entry["gradweave_bytes_saved"]
        assert sent + saved == pytest.approx(entry["step"] * MODEL_BYTES, rel=0.05)
        assert 0 < sent < most_sent * (sent + saved)


def test_mistakes_with_transformers_are_refused(folder):
    trainer = transformers_trainer(folder, "")
    with pytest.raises(ValueError, match="already attached"):
        gw.transformers.attach(trainer)
    with pytest.raises(TypeError, match="LlamaForCausalLM, not a transformers"):
        gw.transformers.attach(trainer.model)
    with pytest.raises(gw.OptionError, match="drove"):
        transformers_trainer(folder, "codec=drove")

    DeepSpeedEngine = type("DeepSpeedEngine", (torch.nn.Sequential,), {})
    trainer.model_wrapped = DeepSpeedEngine(trainer.model)
    with pytest.raises(TypeError, match="DeepSpeedEngine, not a DistributedDataParallel"):
        trainer.train()
