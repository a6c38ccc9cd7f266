"""Transformers, Accelerate and Lightning. What the ranks run is in ranks/frameworks*.py."""

from importlib.util import find_spec

import pytest
from test_jobs import RANKS, files_of, python

pytestmark = pytest.mark.skipif(not find_spec("transformers"), reason="they need PyTorch 2")


def run(suite, folder, *flags, **job):
    flags = "-qx", "--tb=short", "--color=no", "-p", "no:cacheprovider", *flags
    status, output = python(
        "-m", "pytest", *flags, *files_of(suite), seconds=600, FOLDER=str(folder), **job
    )
    assert status == 0, output
    assert output.count(" passed") == job.get("ranks", 1), output


def test_under_torchrun_and_then_alone(tmp_path):
    suite = "frameworks_all frameworks_transformers frameworks_accelerate frameworks_lightning"
    run(suite, tmp_path, ranks=2, launcher="torchrun")
    run("frameworks_alone", tmp_path)


def test_under_mpirun(tmp_path):
    run("frameworks_all", tmp_path, "-k", "bare_ddp and bits", ranks=2, launcher="mpirun")


def test_the_guide_to_lightning_starts_its_own_ranks(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    status, output = python(RANKS.parents[2] / "examples/with_lightning.py", seconds=300)
    assert status == 0, output
    assert "bytes saved" in output
