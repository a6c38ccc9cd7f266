"""What the tests on NumPy arrays share. Each of three ranks runs them."""

import os
from pathlib import Path

import numpy as np

import gradweave as gw

RANK, SIZE = gw.world().rank, gw.world().size
TOTAL = SIZE * (SIZE + 1) // 2
FOLDER = Path(os.environ["FOLDER"])


def own(*shape, dtype=np.float32):
    return np.full(shape, RANK + 1, dtype)


def read_only(array):
    array.flags.writeable = False
    return array
