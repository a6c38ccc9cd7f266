"""Jobs of the embedding modules."""

import pytest
import test_jobs
from test_guides import EXAMPLES
from test_jobs import RANKS, TORCH, python

IS_OLD = TORCH[0] < 2
under_torchrun = pytest.mark.skipif(IS_OLD, reason="PyTorch 1's torchrun has other options")


def test_suite_of_embedding_modules(tmp_path):
    test_jobs.test_suite("embedding_modules", 3, "mpirun" if IS_OLD else "torchrun", tmp_path)


@under_torchrun
def test_a_rank_that_is_left_alone():
    status, output = python(RANKS / "embedding_alone.py", ranks=2, launcher="torchrun", seconds=120)
    assert status == 0, output
    assert "rank 0 has read -9.0" in output


@under_torchrun
def test_guide():
    status, output = python(EXAMPLES / "recommend.py", ranks=2, launcher="torchrun", seconds=120)
    assert status == 0, output
    assert "of the clicks were predicted" in output
