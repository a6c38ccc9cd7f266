"""Programs as people launch them, with torch.distributed's own start. The argument names one."""

import copy
import os
import signal
import sys
from datetime import timedelta
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader

import gradweave as gw
import gradweave.torch

FOLDER = Path(os.environ.get("FOLDER", "."))


def say(text):
    print(f"{text}\n", end="", flush=True)


def network():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(64, 128), nn.Tanh(), nn.Linear(128, 1))


def backward(model, step):
    data = torch.Generator().manual_seed(100 * step + dist.get_rank())
    model.zero_grad()
    model(torch.randn(8, 64, generator=data)).square().mean().backward()


def assert_averages_as_ddp(group=None):
    plain = DistributedDataParallel(network(), process_group=group)
    hooked = DistributedDataParallel(copy.deepcopy(plain.module), process_group=group)
    hook = gw.torch.attach(hooked)
    for step in range(3):
        for model in plain, hooked:
            backward(model, step)
        for theirs, ours in zip(plain.parameters(), hooked.parameters(), strict=True):
            torch.testing.assert_close(ours.grad, theirs.grad)
    assert hook.counters()["steps"] == 3


def report():
    libraries = Path("/proc/self/maps").read_text()
    has_mpi, has_ucx = "libmpi" in libraries, "libucp" in libraries
    say(f"trained on {'MPI' if has_mpi else 'UCX' if has_ucx else 'nothing'}")
    dist.destroy_process_group()


def caught_signals():
    status = Path("/proc/self/status").read_text()
    return int(status.split("SigCgt:")[1].split()[0], 16) & (1 << 31) - 1  # above are glibc's


def in_worker(_):
    with pytest.raises(gw.StateError, match="a rank"):
        gw.barrier()
    return gw.world().rank, gw.world().size


def place_in_worker(method):
    return next(
        iter(DataLoader([0], num_workers=1, collate_fn=in_worker, multiprocessing_context=method))
    )


def groups():
    """On three ranks. NumPy's calls come before torch.distributed has started."""
    caught = caught_signals()
    assert gw.allreduce("ranks", np.ones(1))[0] == 3
    assert caught_signals() == caught
    dist.init_process_group("gloo")
    rank = dist.get_rank()
    assert_averages_as_ddp()
    for members in [0, 2], [1, 2], [1]:
        group = dist.new_group(members)
        if rank in members:
            assert_averages_as_ddp(group)
    if rank == 0:
        assert place_in_worker("fork") == (0, 3)
    report()


def by_file(rank=None):
    rank = (
        int(os.getenv("PMI_RANK") or os.environ["OMPI_COMM_WORLD_RANK"]) if rank is None else rank
    )
    dist.init_process_group("gloo", f"file://{FOLDER}/store", rank=rank, world_size=2)
    part = dist.new_group([1])
    if rank == 1:  # while the other waits outside MPI
        assert_averages_as_ddp(part)
    assert_averages_as_ddp()
    assert gw.allreduce("ranks", np.ones(1))[0] == 2
    if rank == 1:
        assert place_in_worker("spawn") == (1, 2)
    report()


def as_spawned(rank):
    with pytest.raises(gw.StateError, match="does not know its job"):
        gw.torch.init_process_group()
    by_file(rank)


def spawned():
    torch.multiprocessing.spawn(as_spawned, nprocs=2)


def by_gradweave():
    gw.torch.init_process_group()
    assert int(os.environ["RANK"]) == gw.world().rank
    assert_averages_as_ddp()
    report()


def one_rank_never_attaches():
    dist.init_process_group("gloo", timeout=timedelta(minutes=1))
    model = DistributedDataParallel(network())
    if dist.get_rank() == 0:
        with pytest.raises(gw.PeerTimeoutError, match="waiting for rank 1"):
            gw.torch.attach(model, "timeout=1s")
        with pytest.raises(gw.PeerTimeoutError, match=r"after 0\.2 s .* rank 1"):
            gw.Engine(options="timeout=200ms")
    dist.barrier()
    assert_averages_as_ddp()
    report()


def restarts():
    """Trains twice. Rank 1 is killed in the second run, which must still end as the first."""
    attempt = os.environ["TORCHELASTIC_RESTART_COUNT"]
    gw.torch.init_process_group()
    rank = dist.get_rank()
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # to hear the error before torchrun steps in

    results = []
    for run in "whole", "killed":
        model = DistributedDataParallel(network())
        hook = gw.torch.attach(model, "codec=1bit")
        optimizer = torch.optim.Adam(model.parameters())
        parts = {"model": model, "optimizer": optimizer, "hook": hook}
        path, first = FOLDER / f"{run}{rank}", 0
        if run == "killed" and path.exists():
            first = 4
            for name, state in torch.load(path).items():
                parts[name].load_state_dict(state)
        for step in range(first, 8):
            if (run, step, rank, attempt) == ("killed", 6, 1, "0"):
                os.kill(os.getpid(), signal.SIGKILL)
            backward(model, step)
            optimizer.step()
            if step == 3:
                torch.save({name: part.state_dict() for name, part in parts.items()}, path)
        results.append(nn.utils.parameters_to_vector(model.parameters()))
    assert torch.equal(*results)
    say(f"attempt {attempt} has finished from step {first}")
    dist.destroy_process_group()


if __name__ == "__main__":
    globals()[sys.argv[1]]()
