"""Transformers, Accelerate and Lightning. What the ranks run is in ranks/frameworks*.py."""

from importlib.util import find_spec

import pytest
from test_jobs import RANKS, python

pytestmark = pytest.mark.skipif(not find_spec("transformers"), reason="they need PyTorch 2")
PYTEST = "-m", "pytest", "-qx", "--tb=short", "--color=no", "-p", "no:cacheprovider"


def test_two_ranks(tmp_path):
    suite = RANKS / "frameworks.py"
    status, output = python(*PYTEST, suite, ranks=2, seconds=600, FOLDER=str(tmp_path))
    assert status == 0, output
    assert output.count(" passed") == 2, output


def test_only_their_own_modules_import_them():
    program = "import gradweave.torch, sys; print('imported', *sys.modules)"
    status, output = python("-c", program)
    assert status == 0, output
    assert not {"accelerate", "lightning", "pytorch_lightning", "transformers"} & {*output.split()}
