"""Finds the rank that holds a job up: mpirun -np 2 python examples/straggler.py"""

import time

import numpy as np

import gradweave

grads = {f"layer{i}": np.ones(100_000, np.float32) for i in range(4)}
with gradweave.Engine(options="trace=run.json") as engine:
    sync = gradweave.Sync(grads, "op=mean", engine=engine)
    for _ in range(10):
        for name in reversed(grads):
            time.sleep(0.02 if engine.rank == 1 else 0.002)  # a backward pass, slow on rank 1
            sync.ready(name)
        sync.wait()

    waited = np.array([sync.counters()["wait_nanoseconds"] / 1e9])
    waits = gradweave.allgather(waited, engine=engine)
    if engine.rank == 0:
        print(f"the ranks waited {waits.round(2)} s, so look at rank {waits.argmin()}")
    assert waits.argmin() == 1
