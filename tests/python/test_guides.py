"""Runs the Python programs that the guides open with. tests/doc compares them with the pages."""

from pathlib import Path

import pytest
from test_jobs import TORCH, python

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"


@pytest.mark.parametrize(
    ("program", "says"),
    [
        pytest.param(
            "adam.py",
            "the loss fell",
            marks=pytest.mark.skipif(TORCH < (2, 3), reason="no GradScaler for the CPU"),
        ),
        ("compare.py", "drive  12968 bytes"),
        ("straggler.py", "look at rank 1"),
    ],
)
def test_guide(program, says, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # for the trace
    launcher = "torchrun" if program == "adam.py" else "mpirun"
    status, output = python(EXAMPLES / program, ranks=2, launcher=launcher, seconds=120)
    assert status == 0, output
    assert says in output
