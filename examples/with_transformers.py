"""Transformers at two bits a value: torchrun --nproc-per-node 2 examples/with_transformers.py"""

import torch
from transformers import LlamaConfig, LlamaForCausalLM, Trainer, TrainingArguments

import gradweave.transformers

config = LlamaConfig(
    vocab_size=64, hidden_size=64, intermediate_size=128, num_hidden_layers=1, num_attention_heads=2
)
counting = [(start + torch.arange(16)) % 64 for start in range(640)]
trainer = Trainer(
    LlamaForCausalLM(config),
    TrainingArguments(
        "run", learning_rate=0.01, num_train_epochs=1, use_cpu=not torch.cuda.is_available()
    ),
    train_dataset=[{"input_ids": tokens, "labels": tokens} for tokens in counting],
)
gradweave.transformers.attach(trainer, "codec=drive, bits=2")

metrics = trainer.train().metrics
print(f"loss {metrics['train_loss']:.2f}, {metrics.get('gradweave_bytes_saved', 0)} bytes saved")
assert metrics["train_loss"] < 2
