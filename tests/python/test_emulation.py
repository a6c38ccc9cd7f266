"""Runs the hook's suites on an emulated GPU; see emulated_gpu.py."""

import os
import re

import pytest
from test_jobs import RANKS, files_of, python

pytestmark = pytest.mark.skipif(
    "GRADWEAVE_EMULATED" not in os.environ, reason="./run test --python builds it, given an nvcc"
)

# These take long, and add nothing that depends on the device.
SLOW = "compile or accumulation_has_the_error"
PATH = os.pathsep.join(filter(None, [str(RANKS.parent), os.environ.get("PYTHONPATH")]))


@pytest.mark.parametrize(
    ("suite", "ranks"), [("gpu", 2), ("hook", 2), ("ddp_*", 2), ("train_*", 2), ("programs", 3)]
)
def test_suite(suite, ranks, tmp_path):
    plugins = ["-p", "no:cacheprovider", "-p", "emulated_gpu"]
    flags = ["-qx", "--tb=short", "--color=no", "-k", f"not ({SLOW})", *files_of(suite)]
    variables = {"FOLDER": str(tmp_path), "PYTHONPATH": PATH, "PROGRAMS": "300:320"}
    status, output = python("-m", "pytest", *plugins, *flags, ranks=ranks, seconds=300, **variables)
    assert status == 0, output
    assert len(re.findall(r"the emulated GPU ran [1-9]\d* kernels", output)) == ranks, output


@pytest.mark.parametrize(
    ("level", "says"), [("serialized", "trained"), ("funneled", "on a GPU, autograd calls .*")]
)
def test_attach_checks_that_autograds_thread_may_use_mpi(level, says):
    status, output = python(RANKS / "thread_level.py", level, ranks=2, PYTHONPATH=PATH)
    assert status == 0, output
    assert re.search(f"gradients: {says}; weights: trained", output), output
