import gc
import os
from pathlib import Path

import pytest


@pytest.fixture
def folder(request):
    """The test's own, and the same on all ranks. It does not exist yet."""
    return Path(os.environ["FOLDER"]) / request.node.name


def pytest_collection_finish():
    """Spares the garbage collector PyTorch's objects, which take it a second at each exit."""
    gc.freeze()


def pytest_sessionfinish():
    gc.collect()
    gc.freeze()
