"""What each codec sends, and what it loses: mpirun -np 2 python examples/compare.py"""

import numpy as np

import gradweave

world = gradweave.world()
gradient = np.random.default_rng(world.rank).standard_normal(100_000, np.float32)  # or yours
exact = gradweave.allreduce("exact", gradient.copy())


def error(result):
    return np.linalg.norm(result - exact) / np.linalg.norm(exact)


for codec in "bf16", "8bit", "4bit", "drive":
    before = world.counters()["bytes_sent"]
    steps = [gradweave.allreduce(codec, gradient.copy(), f"codec={codec}") for _ in range(100)]
    sent = (world.counters()["bytes_sent"] - before) // 100
    once, overall = error(steps[0]), error(np.mean(steps, axis=0))
    if world.rank == 0:
        print(f"{codec:5} {sent:6} bytes, error {once:.4f} in one step and {overall:.4f} over 100")
    assert overall < 0.15
