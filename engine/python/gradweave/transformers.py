"""Gradweave in the Trainer of Transformers."""

import functools
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import torch.distributed as dist
from transformers import Trainer, TrainerCallback
from transformers.trainer_utils import PREFIX_CHECKPOINT_DIR

from . import torch as gradweave_torch
from ._frameworks.alone import check_options, is_alone
from ._frameworks.signals import on_any_rank
from ._frameworks.training import FILE_NAME, Training, optimizers_of

__all__ = ["GradweaveCallback", "attach"]


def attach(
    trainer: Trainer, options: str = "", *, overrides: Mapping[str, str] | None = None
) -> "GradweaveCallback":
    """Has Gradweave exchange the trainer's gradients. Call it on all ranks, before train().

    `options` and `overrides` are those of gradweave.torch.attach(). The hook's state goes into the
    trainer's checkpoints, and its traffic into the log. In a job of one process it does nothing.
    """
    if not isinstance(trainer, Trainer):
        raise TypeError(f"trainer is a {type(trainer).__name__}, not a transformers.Trainer")
    check_options(options)
    callbacks = trainer.callback_handler.callbacks
    if any(isinstance(callback, GradweaveCallback) for callback in callbacks):
        raise ValueError("gradweave is already attached to this trainer")
    # First, so that the other callbacks see the final weights when training ends.
    callbacks.insert(0, callback := GradweaveCallback(trainer, options, overrides))
    return callback


class GradweaveCallback(TrainerCallback):
    """What attach() returns; do not construct it."""

    def __init__(self, trainer: Trainer, options: str, overrides: Mapping[str, str] | None) -> None:
        self._trainer, self._options, self._overrides = trainer, options, overrides
        self._training: Training | None = None
        self._model: object = None  # that has the hook
        self._is_training = False
        self._resumed_from: str | None = None

        # No event of a callback comes before these, or names the checkpoint that is resumed.
        self._before("evaluate", self._synchronize)
        self._before("predict", self._synchronize)
        self._before("_load_best_model", self._synchronize)
        self._before("_save_checkpoint", self._save)
        self._before("_load_optimizer_and_scheduler", self._note_resume)
        self._before("log", self._add_traffic)

        # With enable_jit_checkpoint, each rank would save wherever its own SIGTERM finds it.
        self._is_preempted = self._has_stopped = False
        self._jit: Any = None
        for callback in trainer.callback_handler.callbacks:
            self._jit = getattr(callback, "jit_manager", self._jit)
        if self._jit is not None:
            self._jit._enable_checkpoint = self._note_preemption
            if not trainer.args.should_save:
                self._jit.execute_jit_checkpoint = self._join_jit_checkpoint

    @property
    def hook(self) -> gradweave_torch.Hook | None:
        """None until training begins, and in a job of one process."""
        return None if self._training is None else self._training.hook

    def _before(self, name: str, action: Callable[..., None]) -> None:
        method = getattr(self._trainer, name)
        # Unlike a closure, a partial can be pickled, as a search for hyperparameters may need.
        wrapper = functools.partial(_in_turn, action, method)
        setattr(self._trainer, name, functools.update_wrapper(wrapper, method))

    def on_train_begin(self, *_: object, **__: object) -> None:
        model = self._trainer.model_wrapped
        if model is not self._model:  # a second train() keeps the DDP, as it does the optimizer
            if self._training is not None:
                self._training.hook.close()
            self._training = self._model = None
            if not is_alone(model):
                optimizers = optimizers_of(model, [self._trainer.optimizer])
                hook = gradweave_torch.attach(
                    model, self._options, optimizer=optimizers, overrides=self._overrides
                )
                self._training, self._model = Training(hook, model, self._options), model

        folder, self._resumed_from = self._resumed_from, None
        if self._training is not None and folder is not None:
            self._training.load(Path(folder, FILE_NAME))
        self._is_training = True

    def _note_preemption(self) -> None:
        self._is_preempted = True

    def on_step_end(self, *_: object, **__: object) -> None:
        """If any rank is preempted, all have the trainer's callback save in this same event."""
        if self._jit is None:
            return
        flags = [self._is_preempted and not self._has_stopped]
        if self._training is not None:
            flags = on_any_rank(flags, self._trainer.args.device)
        if flags[0]:
            self._jit.is_checkpoint_requested = self._has_stopped = True

    on_epoch_end = on_step_end

    def _join_jit_checkpoint(self) -> None:
        """Leaves the checkpoint's mark of being incomplete to its writer."""
        self._jit.is_checkpoint_requested = False
        self._trainer._save_checkpoint(self._trainer.model, trial=None)

    def on_train_end(self, *_: object, **__: object) -> None:
        self._synchronize()
        self._is_training = self._is_preempted = self._has_stopped = False

    def _synchronize(self, *_: object, **__: object) -> None:
        if self._training is not None and self._is_training:
            self._training.hook.synchronize()

    def _note_resume(self, checkpoint: str | None) -> None:
        self._resumed_from = checkpoint

    def _save(self, model: object, trial: object = None, **_: object) -> None:
        """Before the trainer's own files, so that no crash leaves them complete without this."""
        trainer, training = self._trainer, self._training
        if training is None:
            return
        self._synchronize()
        run, is_writer = Path(trainer._get_output_dir(trial=trial)), dist.get_rank() == 0
        path = run / f"{PREFIX_CHECKPOINT_DIR}-{trainer.state.global_step}" / FILE_NAME
        if trainer.args.should_save:
            path.unlink(missing_ok=True)  # an earlier run's
        if trainer.args.save_only_model:
            return

        scaler = trainer.accelerator.scaler
        training.follow_rank_0([trainer.optimizer, trainer.lr_scheduler, scaler])
        # The folder comes last: a restart takes the latest one, even if it is empty.
        if is_writer:
            run.mkdir(parents=True, exist_ok=True)
        training.save(draft := run / f".{FILE_NAME}")
        if is_writer:
            path.parent.mkdir(exist_ok=True)
            draft.replace(path)

    def _add_traffic(self, logs: dict[str, Any], *_: object, **__: object) -> None:
        if self._training is not None and logs.keys() & {"loss", "train_loss"}:
            logs.update(self._training.traffic())


def _in_turn(first: Callable[..., None], then: Callable[..., Any], *args: Any, **kw: Any) -> Any:
    first(*args, **kw)
    return then(*args, **kw)
