"""Lightning, on two ranks."""

import os
import signal
from unittest import mock

import lightning
import pytest
import pytorch_lightning
import torch
import torch.distributed as dist
import trainers
from frameworks import (
    DRIVE,
    LOCAL,
    MODEL_BYTES,
    RANK,
    STALE,
    is_same_on_all_ranks,
    late,
    saved_weights,
    whole_run,
)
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
    STEPS,
    Llama,
    Module,
    adam,
    by_lightning,
    lightning_trainer,
    loader,
    weights,
)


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
