"""Rank 0 takes the hook's state alone, while its slower peer goes on to wait outside the library.

The argument is the thread level at which mpi4py starts MPI.
"""

import sys
import time

import mpi4py
import torch
import torch.distributed as dist

mpi4py.rc.thread_level = sys.argv[1]
from mpi4py import MPI  # noqa: E402

import gradweave as gw  # noqa: E402

gw.torch.init_process_group()
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1000, 1000))
hook = gw.torch.attach(model, "codec=drive staleness=2 timeout=20s")
for _ in range(4):
    time.sleep(0.1 * MPI.COMM_WORLD.rank)
    model.zero_grad()
    model(torch.ones(1, 1000)).sum().backward()
    if MPI.COMM_WORLD.rank == 0:
        try:
            print("saved", len(hook.state_dict()), "state")
        except gw.StateError as error:
            print(error)
    dist.barrier()

hook.drain()
if MPI.COMM_WORLD.rank == 0:
    print("drained, and took", len(hook.state_dict()), "state")
dist.barrier()
dist.destroy_process_group()
