"""Averages a NumPy array over the ranks.

mpirun -np 2 python examples/allreduce.py
"""

import numpy as np

import gradweave

world = gradweave.world()
gradient = np.full(1000, world.rank, np.float32)
gradweave.allreduce("gradient", gradient, "op=mean")
if world.rank == 0:
    print(f"the mean over {world.size} ranks is {gradient[0]}")
