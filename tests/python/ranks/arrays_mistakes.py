"""One rank's mistake in a collective call fails all ranks, and leaves none waiting."""

import numpy as np
import pytest
from arrays import FOLDER, RANK, own

import gradweave as gw


@pytest.fixture(scope="module")
def objects():
    """A rank that is left waiting fails soon."""
    with gw.Engine(options="timeout=10s") as engine:
        sync = gw.Sync({"a": own(4)}, "codec=1bit audit=on", engine=engine)
        yield engine, sync, gw.Table("t", 4, engine=engine)


# Each has a call on an engine, a sync or a table, a good and a bad argument, and what that raises.
MISTAKES = {
    "engine": (lambda e, s, t, x: gw.Engine(options=x), "timeout=10s", 1, TypeError),
    "forget": (lambda e, s, t, x: gw.forget(x, engine=e), "a", None, TypeError),
    "audit": (lambda e, s, t, x: s.audit(x), "a", None, TypeError),
    "barrier": (lambda e, s, t, x: gw.barrier(x, engine=e), "", None, TypeError),
    "root": (lambda e, s, t, x: gw.broadcast(own(1), x, engine=e), 0, 1 << 40, OverflowError),
    "gather": (lambda e, s, t, x: gw.gather(own(1), x, engine=e), 0, 0.0, TypeError),
    "allgather": (lambda e, s, t, x: gw.allgather(x, engine=e), own(1), [1], TypeError),
    "scatter": (lambda e, s, t, x: gw.reduce_scatter(x, own(3), engine=e), "a", 1, TypeError),
    "sync": (lambda e, s, t, x: gw.Sync({}, x, engine=e), "", "\0", ValueError),
    "scale": (lambda e, s, t, x: s.set_loss_scale(x), 2, "2", TypeError),
    "residual": (lambda e, s, t, x: s.residual(x), "a", "b", KeyError),
    "set_residual": (lambda e, s, t, x: s.set_residual("a", x), 0, [0, 0], ValueError),
    "sync_save": (lambda e, s, t, x: s.save(x), FOLDER / "s", None, TypeError),
    "sync_load": (lambda e, s, t, x: s.load(x), FOLDER / "s", "\0", ValueError),
    "dim": (lambda e, s, t, x: gw.Table("u", x, engine=e), 1, 0, ValueError),
    "dim_type": (lambda e, s, t, x: gw.Table("u", x, engine=e), 1, 1.5, TypeError),
    "optimizer": (lambda e, s, t, x: t.set_optimizer(x), print, "sgd", TypeError),
    "table_save": (lambda e, s, t, x: t.save(x), FOLDER / "t", "\0", ValueError),
    "table_load": (lambda e, s, t, x: t.load(x), FOLDER / "t", None, TypeError),
}


@pytest.mark.parametrize("mistake", MISTAKES)
def test_one_ranks_mistake_fails_all(objects, mistake):
    call, good, bad, kind = MISTAKES[mistake]
    with pytest.raises(kind) if RANK == 1 else pytest.raises(gw.Error, match="on rank 1"):
        call(*objects, bad if RANK == 1 else good)
    gw.barrier(engine=objects[0])


def test_one_ranks_lack_of_memory_fails_all(objects, monkeypatch):
    def exhausted(*_):
        raise MemoryError

    engine, sync, table = objects
    if RANK == 1:
        monkeypatch.setattr(np, "empty", exhausted)
    keys = np.arange(2)
    for call in (
        lambda: table.pull(keys),
        lambda: table.ipull(keys).wait(),
        lambda: sync.residual("a"),
        lambda: gw.allgather(keys, engine=engine),
    ):
        with pytest.raises(MemoryError if RANK == 1 else gw.ArgumentError):
            call()
    assert table.size() == 0
