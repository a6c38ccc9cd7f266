"""Fine-tunes distilgpt2 on the GCIDE dictionary under each method, and prints Markdown rows.

A method is Gradweave's options, or "ddp". The first is the one that the others are measured by.
"""

import sys
from pathlib import Path

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel
from transformers import AutoModelForCausalLM, AutoTokenizer

import gradweave.torch

sys.path.insert(0, str(Path(__file__).parents[2] / "examples"))
import transformer

MODEL = "distilbert/distilgpt2"
STEPS, WARMUP, RATE = 60, 6, 1e-4
BATCH, CONTEXT, HELD_OUT_BATCHES = 2, 128, 24


def batches(text, count, seed):
    """Of windows from all over the text."""
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    generator = torch.Generator().manual_seed(seed)
    starts = torch.randint(len(text) - 8 * CONTEXT, (count * BATCH,), generator=generator)
    windows = [text[at : at + 8 * CONTEXT].numpy().tobytes().decode("latin-1") for at in starts]
    tokens = tokenizer(windows, truncation=True, max_length=CONTEXT, return_tensors="pt")
    return tokens.input_ids.split(BATCH)


@torch.autocast("cpu", torch.bfloat16)
def loss_of(model, tokens):
    return model(tokens, labels=tokens).loss


@torch.no_grad()
def held_out_loss(module, held_out):
    module.eval()
    own = held_out[dist.get_rank() :: dist.get_world_size()]
    total = sum(loss_of(module, tokens) for tokens in own)
    dist.all_reduce(total)
    return float(total) / len(held_out)


def fine_tune(method, data, held_out):
    """Returns the held-out loss before and after, and the bits a value and step."""
    module = AutoModelForCausalLM.from_pretrained(MODEL)
    before = held_out_loss(module, held_out)
    model = DistributedDataParallel(module.train(), gradient_as_bucket_view=True)
    hook = None if method == "ddp" else gradweave.torch.attach(model, method)
    optimizer = torch.optim.AdamW(model.parameters(), RATE, fused=True)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda step: min((step + 1) / WARMUP, 1 - step / STEPS)
    )

    torch.manual_seed(dist.get_rank())  # for the same dropout under every method
    for tokens in data:
        optimizer.zero_grad()
        loss_of(model, tokens).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()
        schedule.step()
    counters = hook.counters() if hook else {"bytes_sent": 1, "raw_bytes": 1}
    bits = 32 * counters["bytes_sent"] / counters["raw_bytes"]
    return before, held_out_loss(module, held_out), bits


def main(methods):
    torch.set_num_threads(1)
    gradweave.torch.init_process_group()
    text, held_text = transformer.load(transformer.DATA)
    data = batches(text, STEPS, seed=1 + dist.get_rank())
    held_out = batches(held_text, HELD_OUT_BATCHES, seed=0)

    falls = []
    for method in methods:
        before, after, bits = fine_tune(method, data, held_out)
        falls.append(before - after)
        if dist.get_rank() == 0:
            cells = f"{before:.4f} to {after:.4f} | {falls[-1] / falls[0]:.1%} | {bits:.3f}"
            print(f"| `{method}` | {cells} |", flush=True)
    dist.destroy_process_group()


if __name__ == "__main__":
    main(sys.argv[1:])
