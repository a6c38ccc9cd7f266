"""Trains a small byte-level transformer on the GCIDE dictionary, which Debian's dict-gcide has.

torchrun --nproc_per_node=2 examples/transformer.py codec=drive bits=2

The method is Gradweave's options, or one of PyTorch's own: ddp, fp16, powersgd or postlocal.
Each line of the output is a step, the seconds spent training, and the held-out loss.
"""

import argparse
import gzip
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks import (
    default_hooks,
    post_localSGD_hook,
    powerSGD_hook,
)
from torch.distributed.algorithms.model_averaging.averagers import PeriodicModelAverager
from torch.nn import functional
from torch.nn.parallel import DistributedDataParallel

import gradweave.torch

DATA = Path("/usr/share/dictd/gcide.dict.dz")
SYMBOLS, CONTEXT, WIDTH, HEADS = 128, 64, 64, 2
BATCH, STEPS, WARMUP, RATE = 16, 1500, 100, 0.005
HELD_OUT = 1_000_000
PEERS = "ddp", "fp16", "powersgd", "postlocal"


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.norm1, self.norm2 = nn.LayerNorm(WIDTH), nn.LayerNorm(WIDTH)
        self.qkv, self.mix = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)
        self.up, self.down = nn.Linear(WIDTH, 4 * WIDTH), nn.Linear(4 * WIDTH, WIDTH)

    def forward(self, h: torch.Tensor) -> torch.Tensor:
        q, k, v = self.qkv(self.norm1(h)).unflatten(2, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        heads = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        h = h + self.mix(heads.transpose(1, 2).flatten(2))
        result: torch.Tensor = h + self.down(self.up(self.norm2(h)).relu())
        return result


class Transformer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.tokens = nn.Embedding(SYMBOLS, WIDTH)
        self.positions = nn.Parameter(0.02 * torch.randn(CONTEXT, WIDTH))
        nn.init.normal_(self.tokens.weight, std=0.02)
        self.body = nn.Sequential(Block(), Block(), nn.LayerNorm(WIDTH), nn.Linear(WIDTH, SYMBOLS))

    def forward(self, text: torch.Tensor, starts: torch.Tensor) -> torch.Tensor:
        """The loss on the windows of `text` at `starts`."""
        windows = text[starts[:, None] + torch.arange(CONTEXT + 1)].long() % SYMBOLS
        windows = windows.to(self.positions.device, non_blocking=True)
        logits = self.body(self.tokens(windows[:, :-1]) + self.positions)
        return functional.cross_entropy(logits.flatten(0, 1), windows[:, 1:].flatten())


def load(path: Path) -> tuple[torch.Tensor, torch.Tensor]:
    """The text to train on and the held-out text, with white space collapsed."""
    words = gzip.decompress(path.read_bytes()).split()
    text = torch.frombuffer(bytearray(b" ".join(words)), dtype=torch.uint8)
    return text[:-HELD_OUT], text[-HELD_OUT:]


def use_peer(model: DistributedDataParallel, name: str) -> Callable[[], None]:
    """Sets up one of PyTorch's methods, and returns what follows each optimizer step."""
    if name == "fp16":
        model.register_comm_hook(None, default_hooks.fp16_compress_hook)
    elif name == "powersgd":
        low_rank = powerSGD_hook.PowerSGDState(None, 2, start_powerSGD_iter=2)
        model.register_comm_hook(low_rank, powerSGD_hook.powerSGD_hook)
    elif name == "postlocal":
        local = post_localSGD_hook.PostLocalSGDState(None, None, WARMUP, False)
        model.register_comm_hook(local, post_localSGD_hook.post_localSGD_hook)
        # Its steps count from 0, so this makes it average after the last.
        averager = PeriodicModelAverager(30, warmup_steps=WARMUP + (STEPS - 1 - WARMUP) % 30)
        return lambda: averager.average_parameters(model.parameters())
    return lambda: None


def train(model: nn.Module, text: torch.Tensor, seed: int, steps: int) -> Iterator[int]:
    """Takes a step for each number that it yields."""
    optimizer = torch.optim.AdamW(
        model.parameters(), RATE, (0.9, 0.95), weight_decay=0.01, fused=True
    )
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda step: min((step + 1) / WARMUP, 1 - step / steps)
    )
    generator = torch.Generator().manual_seed(100 * seed + dist.get_rank())
    for step in range(1, steps + 1):
        optimizer.zero_grad()
        starts = torch.randint(len(text) - CONTEXT - 1, (BATCH,), generator=generator)
        model(text, starts).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()
        schedule.step()
        yield step


@torch.no_grad()
def held_out_loss(module: nn.Module, text: torch.Tensor) -> float:
    batches = torch.arange(0, 990_000, 660).split(50)
    return sum(float(module(text, starts)) for starts in batches) / len(batches)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("method", nargs="*", default=["codec=drive", "bits=2"])
    parser.add_argument("--data", type=Path, default=DATA)
    parser.add_argument("--steps", type=int, default=STEPS)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--backend", default="gloo", help="nccl needs a GPU for each rank")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--report", type=int, default=150, help="steps between evaluations")
    flags = parser.parse_args()
    method = " ".join(flags.method)

    gradweave.torch.init_process_group(flags.backend)
    torch.set_num_threads(1)
    if flags.device == "cuda":
        torch.cuda.set_device(gradweave.world().local_rank % torch.cuda.device_count())
    torch.manual_seed(flags.seed)
    text, held_out = load(flags.data)
    model = DistributedDataParallel(Transformer().to(flags.device))
    after_step = use_peer(model, method)
    hook = None if method in PEERS else gradweave.torch.attach(model, method)

    seconds, start = 0.0, time.perf_counter()
    for step in train(model, text, flags.seed, flags.steps):
        after_step()
        if step == flags.steps and hook is not None:
            hook.synchronize()
        if step % flags.report == 0 or step == flags.steps:
            seconds += time.perf_counter() - start
            if dist.get_rank() == 0:
                loss = held_out_loss(model.module, held_out)
                print(f"{step} {seconds:.2f} {loss:.4f}", flush=True)
            dist.barrier()
            start = time.perf_counter()

    if hook is not None and dist.get_rank() == 0:
        # An exact allreduce of two ranks sends each value once.
        values = sum(p.numel() for p in model.parameters()) * (2 - 2 / dist.get_world_size())
        bits = 8 * hook.counters()["bytes_sent"] / max(values * flags.steps, 1)
        print(f"# {bits:.3f} bits a value and step")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
