"""Transformers, Accelerate and Lightning on two ranks."""

import functools
import json
import os
import runpy
import shutil
import signal
from pathlib import Path
from unittest import mock

import lightning
import pytest
import pytorch_lightning
import safetensors.torch
import torch
import torch.distributed as dist
import trainers
import transformers
from accelerate.state import AcceleratorState, PartialState
from accelerate.tracking import GeneralTracker
from accelerate.utils import ProjectConfiguration
from lightning.pytorch.callbacks import (
    LambdaCallback,
    LearningRateFinder,
    ModelCheckpoint,
    OnExceptionCheckpoint,
)
from lightning.pytorch.loggers import CSVLogger
from lightning.pytorch.plugins.environments import SLURMEnvironment
from lightning.pytorch.utilities.exceptions import SIGTERMException
from trainers import (
    DRIVERS,
    FOLDER,
    STEPS,
    Llama,
    Module,
    accelerate_epoch,
    adam,
    by_accelerate,
    by_ddp,
    by_lightning,
    by_transformers,
    folder_of,
    lightning_trainer,
    llama,
    loader,
    prepared,
    transformers_trainer,
    weights,
)

import gradweave as gw

if "RANK" not in os.environ:  # under mpirun
    gw.torch.init_process_group()
PartialState(cpu=True)  # under torchrun, this makes the process group
RANK = dist.get_rank()
FILE = "gradweave.state"
DRIVE, STALE, LOCAL = "codec=drive, bits=2", "codec=drive, staleness=1", "period=2, codec=4bit"
MODEL_BYTES = 4 * len(weights(llama()))

each_framework = pytest.mark.parametrize("train", DRIVERS)
late = pytest.mark.parametrize("options", [STALE, "period=4"])


@pytest.fixture
def folder(request):
    return FOLDER / request.node.name


@functools.cache
def whole_run(train, options, mode="no"):
    """Its folder and its last weights."""
    folder = folder_of(train, options, mode)
    return folder, weights(train(folder, options, mode))


def is_same_on_all_ranks(values):
    each = [torch.empty_like(values) for _ in range(2)]
    dist.all_gather(each, values)
    return torch.equal(*each)


def on_rank_0(action, *arguments):
    dist.barrier()
    if RANK == 0:
        action(*arguments)
    dist.barrier()


def flat(state):
    return torch.cat([state[name].flatten() for name, _ in llama().named_parameters()])


def saved_weights(checkpoint):
    dist.barrier()
    if checkpoint.is_dir():
        return flat(safetensors.torch.load_file(checkpoint / "model.safetensors"))
    state = torch.load(checkpoint)["state_dict"]
    return flat({name.removeprefix("model."): values for name, values in state.items()})


# All three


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


# Transformers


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


# Accelerate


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


# Lightning


class Validated(Module):
    def __init__(self):
        super().__init__()
        self.seen = []

    def validation_step(self, batch, index):
        self.seen.append(weights(self))


@late
@pytest.mark.parametrize("weights_only", [False, True])
def test_lightning_validates_and_saves_within_an_accumulation(options, weights_only, folder):
    saver = ModelCheckpoint(folder, "{step}", save_top_k=-1, save_weights_only=weights_only)
    trainer = lightning_trainer(
        folder, options, callbacks=[saver], val_check_interval=5, limit_val_batches=1
    )
    trainer.fit(module := Validated(), val_dataloaders=loader())
    assert len(module.seen) == 2
    assert all(map(is_same_on_all_ranks, [*module.seen, weights(module)]))
    assert torch.equal(saved_weights(folder / "step=5.ckpt"), module.seen[1])


@late
def test_a_checkpoint_after_fit_resumes_and_fit_can_be_called_again(options, folder):
    trainer = lightning_trainer(folder, options, max_epochs=1)
    trainer.fit(module := Module())
    trainer.save_checkpoint(folder / "epoch=0.ckpt")
    resumed = by_lightning(folder / "resumed", options, resumed=folder)
    assert torch.equal(weights(resumed), whole_run(by_lightning, options)[1])

    before, trainer.fit_loop.max_epochs = weights(module), 2
    trainer.fit(module)
    assert is_same_on_all_ranks(weights(module))
    assert not torch.equal(weights(module), before)


class Manual(Module):
    """Each of two optimizers has a pass of its own, as in a GAN."""

    def __init__(self):
        super().__init__()
        self.automatic_optimization, self.losses = False, []

    def training_step(self, batch, index):
        for optimizer in self.optimizers():
            with optimizer.toggle_model():
                self.manual_backward(loss := self.model(**batch).loss)
                optimizer.step()
                optimizer.zero_grad()
        self.losses.append(loss.item())

    def configure_optimizers(self):
        return [adam(self.model.model.parameters()), adam(self.model.lm_head.parameters())]


def test_manual_optimization_with_two_optimizers(folder):
    def fit(options):
        manual = {"accumulate_grad_batches": 1, "gradient_clip_val": None}
        strategy = "ddp_find_unused_parameters_true"
        trainer = lightning_trainer(
            folder, options, **manual, strategy=strategy, enable_checkpointing=False
        )
        trainer.fit(module := Manual())
        assert is_same_on_all_ranks(weights(module))
        return weights(module), module.losses[0] - module.losses[-1]

    plain, progress = fit(None)
    assert torch.equal(fit("")[0], plain)
    for options in DRIVE, STALE, LOCAL:
        assert fit(options)[1] > 0.6 * progress > 0, options


class Slurm(SLURMEnvironment):
    """With the ranks and the address of the launcher that the test has."""

    main_port = property(lambda _: int(os.environ["MASTER_PORT"]))
    world_size = staticmethod(dist.get_world_size)
    global_rank = local_rank = staticmethod(dist.get_rank)
    node_rank = staticmethod(lambda: 0)


class SameBatch(Validated):
    """Since Lightning begins its loader anew when it resumes within an epoch."""

    def training_step(self, batch, index):
        return super().training_step(trainers.BATCHES[RANK], index)


def signal_at(event, batch, number):
    def send(trainer, module, _batch, index, *_):
        if (RANK, index) == (1, batch) and not trainer.current_epoch:
            signal.raise_signal(number)

    return LambdaCallback(**{event: send})


@pytest.mark.parametrize(
    ("options", "event", "batch", "validated", "step"),
    [
        (STALE, "on_train_batch_start", 2, None, 2),
        ("period=4, codec=4bit", "on_train_batch_start", 2, None, 2),
        (LOCAL, "on_train_batch_start", 5, None, STEPS),
        ("codec=1bit", "on_validation_batch_start", 2, (1, 3), STEPS),
        (STALE, "on_validation_batch_start", 0, (3, 1), STEPS),
        (LOCAL, "on_validation_batch_start", 1, (2, 2), STEPS),
    ],
)
def test_a_requeued_job_ends_as_one_that_went_on(
    options, event, batch, validated, step, folder, monkeypatch
):
    def fit(callbacks, **given):
        settings = {"enable_checkpointing": False, "plugins": Slurm()}
        trainer = lightning_trainer(folder, options, callbacks=callbacks, **settings)
        batches = validated and torch.utils.data.DataLoader(range(validated[RANK]))
        trainer.fit(module := SameBatch(), val_dataloaders=batches, **given)
        assert trainer.global_step == 2 * STEPS
        return weights(module)

    monkeypatch.setenv("SLURM_JOB_ID", "7")
    with mock.patch("lightning.pytorch.trainer.connectors.signal_connector.call") as scontrol:
        whole = fit([signal_at(event, batch, signal.SIGUSR1)])
    assert scontrol.call_count == (RANK == 0)
    saved = torch.load(path := folder / "hpc_ckpt_1.ckpt")
    assert saved["global_step"] == step
    assert torch.equal(fit([], ckpt_path=path), whole)


def test_a_sigterm_on_one_rank_has_lightning_save_all_state(folder):
    savers = [OnExceptionCheckpoint(folder), signal_at("on_train_batch_start", 4, signal.SIGTERM)]
    with pytest.raises(SIGTERMException):
        lightning_trainer(folder, LOCAL, callbacks=savers).fit(Module())
    resumed = lightning_trainer(folder / "next", LOCAL)
    resumed.fit(module := Module(), ckpt_path=folder / "on_exception.ckpt")
    assert torch.equal(weights(module), whole_run(by_lightning, LOCAL)[1])


def test_a_save_after_an_exception_waits_for_no_peer(folder):
    def save_alone(trainer, *_):
        trainer.strategy.barrier = lambda *_: None  # Lightning's own, after the file is written
        if RANK == 0:
            trainer.save_checkpoint(folder / "failed.ckpt")

    events = LambdaCallback(
        on_train_batch_end=lambda trainer, *_: 1 / (1 - trainer.global_step),
        on_exception=save_alone,
    )
    with pytest.raises(ZeroDivisionError):
        lightning_trainer(folder, LOCAL, callbacks=[events]).fit(Module())
    dist.barrier()
    trainer = lightning_trainer(folder / "next", LOCAL, max_epochs=1)
    trainer.fit(module := Module(), ckpt_path=folder / "failed.ckpt")
    assert is_same_on_all_ranks(weights(module))


def test_the_log_of_lightning_has_the_bytes(folder):
    logger = CSVLogger(folder, "", "")
    lightning_trainer(folder, DRIVE, logger=logger, log_every_n_steps=STEPS).fit(Module())
    dist.barrier()
    names, *_, last = (row.split(",") for row in (folder / "metrics.csv").read_text().split())
    saved = float(last[names.index("gradweave_bytes_saved")])
    assert 0.85 < saved / (2 * STEPS * MODEL_BYTES) < 1


def test_lightning_may_tune_and_compile_first(folder):
    finder = LearningRateFinder(num_training_steps=3, update_attr=False, attr_name="lr")
    module = Module()
    module.lr = 0.01
    trainer = lightning_trainer(folder, STALE, callbacks=[finder])
    trainer.fit(torch.compile(module, backend="eager"))
    assert trainer.callback_metrics["gradweave_bytes_sent"] > 0
    assert is_same_on_all_ranks(weights(module))


def test_lightning_under_its_other_name(folder):
    module = type("Module", (Llama, pytorch_lightning.LightningModule), {})()
    lightning_trainer(folder, DRIVE, package=pytorch_lightning).fit(module)
    assert torch.equal(weights(module), whole_run(by_lightning, DRIVE)[1])


def test_another_strategy_is_refused(folder):
    class Unwrapped(lightning.pytorch.strategies.DDPStrategy):
        def configure_ddp(self):
            pass

    with pytest.raises(TypeError, match="Module, not a DistributedDataParallel"):
        lightning_trainer(folder, "", strategy=Unwrapped()).fit(Module())
