"""Jobs with fully_shard models. What the ranks run is in ranks/sharded.py."""

import pytest
from test_guides import EXAMPLES
from test_jobs import RANKS, TORCH, python

pytestmark = pytest.mark.skipif(TORCH < (2, 16), reason="an older fully_shard, or none")


def test_sharded_models(tmp_path):
    flags = ["-qx", "--tb=short", "--color=no", "-p", "no:cacheprovider", RANKS / "sharded.py"]
    status, output = python(
        "-m", "pytest", *flags, ranks=4, launcher="torchrun", seconds=600, FOLDER=str(tmp_path)
    )
    assert status == 0, output
    assert output.count(" passed") == 4, output


def test_guide():
    status, output = python(EXAMPLES / "sharded.py", ranks=2, launcher="torchrun", seconds=120)
    assert status == 0, output
    assert "on 7% of the bytes" in output
