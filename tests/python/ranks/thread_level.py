"""Trains on an emulated GPU, at the thread level in the argument."""

import sys

import emulated_gpu  # noqa: F401
import mpi4py
import torch
import torch.distributed as dist

mpi4py.rc.thread_level = sys.argv[1]
from mpi4py import MPI  # noqa: E402, F401

import gradweave as gw  # noqa: E402


def train(options):
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 4))
    try:
        gw.torch.attach(model, options)
    except gw.StateError as error:
        return str(error)
    model(torch.ones(4)).sum().backward()
    torch.optim.SGD(model.parameters(), 1).step()
    return "trained"


gw.torch.init_process_group()
outcomes = [train("codec=none"), train("period=1")]
if hasattr(torch.autograd, "is_multithreading_enabled"):
    torch.autograd.set_multithreading_enabled(False)
    assert train("codec=none") == "trained"
if gw.world().rank == 0:
    print("gradients: {}; weights: {}".format(*outcomes))
dist.destroy_process_group()
