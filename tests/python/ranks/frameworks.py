"""What the tests of the frameworks on two ranks share. Importing it makes the process group."""

import functools
import os

import pytest
import safetensors.torch
import torch
import torch.distributed as dist
from accelerate.state import PartialState
from trainers import folder_of, llama, weights

import gradweave as gw

if "RANK" not in os.environ:  # under mpirun
    gw.torch.init_process_group()
PartialState(cpu=True)  # under torchrun, this makes the process group
RANK = dist.get_rank()
FILE = "gradweave.state"
DRIVE, STALE, LOCAL = "codec=drive, bits=2", "codec=drive, staleness=1", "period=2, codec=4bit"
MODEL_BYTES = 4 * len(weights(llama()))

late = pytest.mark.parametrize("options", [STALE, "period=4"])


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
