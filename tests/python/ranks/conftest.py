"""Spares the garbage collector PyTorch's objects, which take it a second at each exit."""

import gc


def pytest_collection_finish():
    gc.freeze()


def pytest_sessionfinish():
    gc.collect()
    gc.freeze()
