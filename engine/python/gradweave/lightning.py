"""Gradweave in Lightning's Trainer."""

import functools
import importlib
import importlib.util
import signal
import sys
from collections.abc import Callable, Mapping
from typing import Any

import torch

from . import torch as gradweave_torch
from ._ddp.model import unwrap
from ._frameworks.alone import check_options, is_alone
from ._frameworks.signals import HeldSignals
from ._frameworks.training import Training, optimizers_of

__all__ = ["GradweaveCallback"]


def _callback_class() -> Any:
    """Lightning is published under two names, and each knows only its own Callback."""
    names = "lightning.pytorch", "pytorch_lightning"
    installed = [name for name in names if importlib.util.find_spec(name.partition(".")[0])]
    bases = [importlib.import_module(name).Callback for name in installed or names]
    return type("Callback", tuple(bases), {})


_Callback: Any = _callback_class()


def _signals_that_save(trainer: Any) -> list[int]:
    environment = trainer.strategy.cluster_environment
    if getattr(environment, "auto_requeue", False):  # Slurm's
        return [environment.requeue_signal, signal.SIGTERM]
    for callback in trainer.callbacks:
        kinds = [kind.__name__ for kind in type(callback).__mro__]
        if "OnExceptionCheckpoint" in kinds or getattr(callback, "save_on_exception", False):
            return [signal.SIGTERM]
    return []


class GradweaveCallback(_Callback):
    """Has Gradweave exchange the gradients of each fit().

    `options` and `overrides` are those of gradweave.torch.attach(). The hook's state goes into the
    trainer's checkpoints, and its traffic into the log. In a job of one process it does nothing.
    """

    def __init__(self, options: str = "", *, overrides: Mapping[str, str] | None = None) -> None:
        check_options(options)
        self._options, self._overrides = options, overrides
        self._training: Training | None = None
        self._signals: HeldSignals | None = None
        self._image: torch.Tensor | None = None  # of the hook's file, for the present weights

    @property
    def hook(self) -> gradweave_torch.Hook | None:
        """None outside training, and in a job of one process."""
        return None if self._training is None else self._training.hook

    def setup(self, trainer: Any, pl_module: Any, stage: str) -> None:
        if stage == "fit":
            self._image = None  # as the optimizers do, the hook starts anew in each fit()
            # First, so that the other callbacks see the same weights on all ranks.
            trainer.callbacks = sorted(trainer.callbacks, key=lambda other: other is not self)

    def on_train_start(self, trainer: Any, pl_module: Any) -> None:
        model, image, self._image = trainer.strategy.model, self._image, None
        if is_alone(model):
            return
        optimizers = optimizers_of(model, trainer.optimizers)
        hook = gradweave_torch.attach(
            model, self._options, optimizer=optimizers, overrides=self._overrides
        )
        self._training = training = Training(hook, model, self._options)
        if image is not None:
            training.load_image(image)
        if numbers := _signals_that_save(trainer):
            self._signals = HeldSignals(numbers, trainer.strategy.root_device)
            # Where Lightning acts on a SIGTERM. No event comes there, and elsewhere a checkpoint
            # may repeat a batch.
            fit, epoch = trainer.fit_loop, trainer.fit_loop.epoch_loop
            epoch.on_advance_end = functools.partial(self._end_batch, trainer, epoch.on_advance_end)
            fit.on_advance_end = functools.partial(self._end_epoch, trainer, fit.on_advance_end)
        # A callback hears of a save only after the weights are taken, and never with weights_only.
        save = trainer.save_checkpoint
        trainer.save_checkpoint = functools.partial(self._save_checkpoint, training, trainer, save)

    def on_train_batch_start(self, trainer: Any, *_: object) -> None:
        if self._training is not None and self._training.takes_local_steps:
            # Or manual_backward() would start DDP's exchange by itself.
            unwrap(trainer.strategy.model).require_backward_grad_sync = False

    def on_train_batch_end(self, trainer: Any, pl_module: Any, *_: object) -> None:
        if self._training is not None and not trainer.barebones:
            traffic = {key: float(count) for key, count in self._training.traffic().items()}
            pl_module.log_dict(traffic, on_step=True, on_epoch=False, rank_zero_only=True)

    def on_validation_start(self, trainer: Any, pl_module: Any) -> None:
        if self._training is not None:
            self._training.hook.synchronize()

    def on_validation_batch_end(self, trainer: Any, *_: object, **__: object) -> None:
        self._deliver_signals(trainer)  # a validation may outlast Slurm's notice

    def on_validation_epoch_end(self, trainer: Any, pl_module: Any) -> None:
        self._deliver_signals(trainer, is_last=True)

    def _end_batch(self, trainer: Any, end: Callable[..., None], *args: Any) -> None:
        end(*args)
        loop = trainer.fit_loop.epoch_loop
        if not (loop._should_accumulate() or loop._is_training_done):
            self._deliver_signals(trainer)

    def _end_epoch(self, trainer: Any, end: Callable[[], None]) -> None:
        end()
        self._deliver_signals(trainer)

    def _deliver_signals(self, trainer: Any, *, is_last: bool = False) -> None:
        if self._signals is not None and self._signals.deliver(is_last=is_last):
            assert self._training is not None
            self._prepare_save(self._training, trainer)  # for on_exception(), while all are here
            raise sys.modules[type(trainer.fit_loop).__module__].SIGTERMException

    def on_train_end(self, trainer: Any, pl_module: Any) -> None:
        if (training := self._training) is not None:
            training.hook.synchronize()
            self._image = training.image()  # for a save_checkpoint() after fit()
            self._detach(trainer)
            training.hook.close()

    def on_exception(self, trainer: Any, pl_module: Any, exception: BaseException) -> None:
        """It may be this rank's alone, so a checkpoint that follows must wait for no peer."""
        self._detach(trainer)

    def _detach(self, trainer: Any) -> None:
        if self._training is not None:
            vars(trainer).pop("save_checkpoint", None)
        if self._signals is not None:
            del trainer.fit_loop.on_advance_end, trainer.fit_loop.epoch_loop.on_advance_end
            # Lightning would wait for the peers in a second SIGTERM's handler, amid the last save.
            if not trainer.received_sigterm:
                self._signals.close()
        self._training = self._signals = None

    def _prepare_save(self, training: Training, trainer: Any) -> None:
        training.hook.synchronize()
        schedulers = [config.scheduler for config in trainer.lr_scheduler_configs]
        training.follow_rank_0([*trainer.optimizers, *schedulers, trainer.precision_plugin])
        self._image = training.image()

    def _save_checkpoint(
        self,
        training: Training,
        trainer: Any,
        save: Callable[..., None],
        filepath: Any,
        weights_only: bool | None = None,
        *args: Any,
        **kwargs: Any,
    ) -> None:
        try:
            if weights_only:
                training.hook.synchronize()
            else:
                self._prepare_save(training, trainer)
            save(filepath, weights_only, *args, **kwargs)
        finally:
            self._image = None

    def state_dict(self) -> dict[str, Any]:
        return {} if self._image is None else {"state": self._image}

    def on_load_checkpoint(self, trainer: Any, pl_module: Any, checkpoint: object) -> None:
        self._image = None  # load_state_dict() follows only if the checkpoint has a state

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._image = state_dict["state"]
