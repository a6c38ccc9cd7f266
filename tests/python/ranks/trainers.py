"""One model, one order of batches and one optimizer, through bare DDP and through each framework.

A run has two epochs of three steps, each of two accumulated batches, and saves after each epoch.
Options of None leave Gradweave out. A mode is "no", "bf16", "fp16" or "fsdp".
"""

import contextlib
import os
from pathlib import Path
from unittest import mock

import lightning
import torch
import torch.distributed as dist
import transformers
from accelerate import Accelerator, DistributedType, FullyShardedDataParallelPlugin
from accelerate.state import AcceleratorState, PartialState
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.plugins import MixedPrecision
from lightning.pytorch.strategies import ModelParallelStrategy
from torch.distributed.fsdp import fully_shard
from torch.utils.data import DataLoader, SequentialSampler

import gradweave as gw

FOLDER = Path(os.environ["FOLDER"])
STEPS, ACCUMULATED, MOST_NORM = 3, 2, 0.5
BATCHES = [
    dict.fromkeys(
        ["input_ids", "labels"], (start + torch.arange(4)[:, None] * torch.arange(9)) % 32
    )
    for start in range(2 * STEPS * ACCUMULATED)
]


def llama(seed=0):
    torch.manual_seed(seed)
    sizes = {"vocab_size": 32, "hidden_size": 32, "intermediate_size": 64}
    config = transformers.LlamaConfig(
        **sizes, num_hidden_layers=1, num_attention_heads=2, use_cache=False
    )
    return transformers.LlamaForCausalLM(config)


def llama_with_table(seed=0, plain=llama):
    model = plain(seed)
    model.set_input_embeddings(gw.torch.Embedding("tokens", 32, "init=zero optimizer=adagrad"))
    model.model.embed_tokens.register_forward_hook(
        lambda _, keys, rows: rows + keys[0][..., None].eq(torch.arange(32))
    )
    return model


@torch.no_grad()
def rows(model):
    (table,) = (each for each in model.modules() if isinstance(each, gw.torch.Embedding))
    return table.forward(torch.arange(32))


def adam(parameters):
    return torch.optim.AdamW(parameters, 0.01)


def only(batches):
    return batches[0]


def loader():
    """This rank's batches."""
    own = BATCHES[dist.get_rank() :: dist.get_world_size()] if dist.is_initialized() else BATCHES
    return DataLoader(own, collate_fn=only)


def scaler():
    """It overflows at first and now and then, and its scale moves both ways."""
    return torch.amp.GradScaler("cpu", 2.0**20, backoff_factor=1 / 8, growth_interval=1)


def weights(model):
    whole = [p.full_tensor() if hasattr(p, "full_tensor") else p for p in model.parameters()]
    return torch.cat([p.detach().flatten() for p in whole])


def by_ddp(options):
    model = torch.nn.parallel.DistributedDataParallel(llama())
    optimizer = adam(model.parameters())
    hook = gw.torch.attach(model, options, optimizer=optimizer)
    for _ in range(2):
        for number, batch in enumerate(loader(), 1):
            with model.no_sync() if number % ACCUMULATED else contextlib.nullcontext():
                (model(**batch).loss / ACCUMULATED).backward()
            if number % ACCUMULATED == 0:
                torch.nn.utils.clip_grad_norm_(model.parameters(), MOST_NORM)
                optimizer.step()
                optimizer.zero_grad()
        hook.synchronize()
    return model


def scale_on_cpu(accelerator, mode):
    """Accelerate makes its scaler only for a GPU."""
    if mode == "fp16":
        accelerator.scaler, accelerator.native_amp = scaler(), True


def sharding_on_cpu(mode):
    """While an Accelerator is made, which otherwise turns FSDP on only for GPUs."""
    plain = AcceleratorState.__init__

    def init(state, *args, fsdp_plugin=None, **kwargs):
        plain(state, *args, **kwargs)
        if fsdp_plugin is not None:
            state.fsdp_plugin = fsdp_plugin
            state.distributed_type = PartialState().distributed_type = DistributedType.FSDP

    return mock.patch.object(AcceleratorState, "__init__", init if mode == "fsdp" else plain)


# Transformers


class InOrder(transformers.Trainer):
    def _get_train_sampler(self, dataset):
        return SequentialSampler(dataset)


def transformers_trainer(folder, options, mode="no", seed=0, given=None, **settings):
    defaults = {
        "num_train_epochs": 2,
        "per_device_train_batch_size": 1,
        "per_device_eval_batch_size": 1,
        "gradient_accumulation_steps": ACCUMULATED,
        "max_grad_norm": MOST_NORM,
        "lr_scheduler_type": "constant",
        "save_strategy": "epoch",
        "logging_steps": STEPS,
        "disable_tqdm": True,
        "bf16": mode == "bf16",
        "fp16": mode == "fp16",
        "fsdp": mode == "fsdp" or None,
    }
    arguments = transformers.TrainingArguments(folder, use_cpu=True, **defaults | settings)
    if mode == "fsdp":  # which takes no optimizer
        given, arguments.learning_rate = {"model": llama(seed)}, 0.01
    elif given is None:
        model = llama(seed)
        given = {"model": model, "optimizers": (adam(model.parameters()), None)}
    data = {"data_collator": only, "train_dataset": BATCHES, "eval_dataset": BATCHES[:2]}
    with sharding_on_cpu(mode):
        trainer = InOrder(args=arguments, **data, **given)
    scale_on_cpu(trainer.accelerator, mode)
    if options is not None:
        gw.transformers.attach(trainer, options)
    return trainer


def by_transformers(folder, options, mode="no", resumed=None):
    trainer = transformers_trainer(folder, options, mode, seed=bool(resumed))
    trainer.train(resumed and str(resumed / f"checkpoint-{STEPS}"))
    return trainer.model


# Accelerate


def prepared(mode="no", seed=0, **settings):
    AcceleratorState._reset_state(reset_partial_state=True)
    if mode == "fsdp":
        policy = {"auto_wrap_policy": "transformer_based_wrap"}
        settings["fsdp_plugin"] = FullyShardedDataParallelPlugin(fsdp_version=2, **policy)
    else:
        settings["mixed_precision"] = mode
    with sharding_on_cpu(mode):
        accelerator = Accelerator(cpu=True, gradient_accumulation_steps=ACCUMULATED, **settings)
    scale_on_cpu(accelerator, mode)
    model = llama(seed)
    batches = DataLoader(BATCHES, collate_fn=only)
    return accelerator, *accelerator.prepare(model, adam(model.parameters()), batches)


def accelerate_epoch(accelerator, model, optimizer, batches):
    for batch in batches:
        with accelerator.accumulate(model):
            accelerator.backward(model(**batch).loss)
            if accelerator.sync_gradients:
                accelerator.clip_grad_norm_(model.parameters(), MOST_NORM)
            optimizer.step()
            optimizer.zero_grad()


def by_accelerate(folder, options, mode="no", resumed=None):
    accelerator, model, optimizer, batches = prepared(mode, seed=bool(resumed))
    hook = None if options is None else gw.torch.attach(model, options, optimizer=optimizer)
    if resumed:
        accelerator.load_state(resumed / "0")
    for epoch in range(bool(resumed), 2):
        accelerate_epoch(accelerator, model, optimizer, batches)
        if hook is not None and "staleness" in options and "period" not in options:
            hook.synchronize()  # as the trainers do, and as save_state() need not
        accelerator.save_state(folder / str(epoch))
    accelerator.wait_for_everyone()
    return model


# Lightning


class Llama:
    """For the LightningModule of either package."""

    def __init__(self, seed=0):
        super().__init__()
        self.model = llama(seed)

    def training_step(self, batch, index):
        return self.model(**batch).loss

    def configure_optimizers(self):
        return adam(self.parameters())

    def train_dataloader(self):
        return loader()


class Module(Llama, lightning.LightningModule):
    pass


class Sharded(Module):
    def configure_model(self):
        for module in *self.model.model.layers, self.model:
            fully_shard(module, mesh=self.device_mesh["data_parallel"])


def lightning_trainer(folder, options, mode="no", callbacks=(), package=lightning, **settings):
    defaults = {
        "max_epochs": 2,
        "accumulate_grad_batches": ACCUMULATED,
        "gradient_clip_val": MOST_NORM,
        "devices": dist.get_world_size() if dist.is_initialized() else 1,
        "use_distributed_sampler": False,  # which would shuffle
        "strategy": "ddp" if dist.is_initialized() else "auto",
        "logger": False,
        "enable_progress_bar": False,
        "enable_model_summary": False,
        "num_sanity_val_steps": 0,
    }
    if mode == "fsdp":
        defaults["strategy"] = ModelParallelStrategy(2, 1)
    elif mode != "no":
        its_scaler = scaler() if mode == "fp16" else None
        defaults["plugins"] = MixedPrecision(f"{mode.strip('fp')}-mixed", "cpu", its_scaler)
    if options is not None:
        callbacks = [*callbacks, gw.lightning.GradweaveCallback(options)]
    return package.Trainer(
        accelerator="cpu", default_root_dir=folder, callbacks=list(callbacks), **defaults | settings
    )


def by_lightning(folder, options, mode="no", resumed=None):
    saver = ModelCheckpoint(folder, "{epoch}", save_top_k=-1)
    module = (Sharded if mode == "fsdp" else Module)(seed=bool(resumed))
    trainer = lightning_trainer(folder, options, mode, [saver])
    trainer.fit(module, ckpt_path=resumed and resumed / "epoch=0.ckpt")
    return module


DRIVERS = [by_transformers, by_accelerate, by_lightning]


def folder_of(train, options, mode="no"):
    return FOLDER / f"{train.__name__} {options} {mode}"
