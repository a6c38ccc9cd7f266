"""Tables, with NumPy arrays."""

import gc

import numpy as np
import pytest
from arrays import FOLDER, RANK, SIZE, TOTAL, own, read_only
from numpy.testing import assert_array_equal

import gradweave as gw


def test_table_trains_and_resumes():
    keys = np.array([[-1, RANK]])
    with gw.Table("words", 4, "init=zero lr=1") as table:
        table.push(keys, own(1, 2, 4))
        assert_array_equal(table.pull(keys), [[[-TOTAL] * 4, [-RANK - 1] * 4]])
        assert table.size() == SIZE + 1
        table.save(FOLDER / "table")

        table.set_learning_rate(0.5)
        pushed, pulled = table.ipush(keys, own(2, 4)), table.ipull(keys.view(np.uint64))
        assert pulled.wait()[0, 0, 0] == -1.5 * TOTAL
        pushed.wait()
        table.erase(keys)
        table.insert(np.array([7]), own(1, 4))
        shard_keys, shard_rows = table.export()
        assert_array_equal(shard_rows, np.full((shard_keys.size, 4), SIZE))
        assert gw.allreduce("keys", np.array(shard_keys.sum(), float)) == 7

        table.load(FOLDER / "table")
        out = own(2, 4)
        assert table.pull(keys, out=out) is out
        assert out[0, 0] == -TOTAL
        assert table.pull(np.arange(0)).shape == (0, 4)


def test_one_ranks_bad_batch_fails_all():
    with gw.Table("words", 4) as table:
        with pytest.raises(ValueError, match="2 keys need 2 rows" if RANK == 1 else "rank 1"):
            table.push(np.arange(2), own(1 if RANK == 1 else 2, 4))
        with pytest.raises(ValueError, match="read-only" if RANK == 1 else "rank 1"):
            table.ipull(np.arange(2), out=read_only(own(2, 4)) if RANK == 1 else None).wait()
        for dtype in np.float64, np.bool_:
            with pytest.raises(TypeError, match="must be an integer type"):
                table.pull(np.zeros(2, dtype))
        for shape in (4, 6), (24,), (3, 2, 4):
            with pytest.raises(ValueError, match="6 keys need 6 rows of 4"):
                table.push(np.arange(6).reshape(2, 3), own(*shape))
        with pytest.raises(gw.NonFiniteError, match="key 7 from rank 1") as caught:
            table.push(np.array([7]), own(1, 4) * (np.nan if RANK == 1 else 1))
        assert caught.value.status == "GW_ERR_NONFINITE"
        assert table.size() == 0


def test_table_takes_an_optimizer():
    seen = []

    def momentum(update):
        seen.append(update)
        update.state = 0.5 * update.state + update.grads
        update.rows -= update.lr * update.state

    keys = np.arange(20_000)
    with gw.Table("own", 2, "init=zero lr=2") as table:
        table.set_optimizer(momentum, state_dim=2)
        table.push(keys, own(keys.size, 2))
        with pytest.raises(gw.StateError, match="has rows already"):
            table.set_optimizer(print)
        gc.collect()
        request = table.ipush(keys, own(keys.size, 2))
        while not request.done():
            pass
        assert_array_equal(table.pull(keys), np.full((keys.size, 2), -5 * TOTAL))
        shard, _ = table.export()
    last = [update for update in seen if update.step == 1]
    assert_array_equal(np.sort(np.concatenate([update.keys for update in last])), np.sort(shard))
    assert all((update.grads == TOTAL).all() for update in seen)


def test_an_optimizers_exception_is_the_cause_of_its_own_push():
    def picky(update):
        if update.lr == 1 and RANK == 0:
            raise ZeroDivisionError
        if update.lr == 2 and RANK < 2:
            table.size()
        if update.lr == 3:
            raise KeyboardInterrupt
        if update.lr == 4:
            update.rows = update.rows[0]
        update.rows += 1

    keys, grads = np.arange(100), own(100, 1)
    with gw.Table("picky", 1, "init=zero") as table:
        table.set_optimizer(picky)
        requests = []
        for lr in 1, 0, 2:
            table.set_learning_rate(lr)
            requests.append(table.ipush(keys, grads))
        causes = []
        for finish in requests[0].wait, requests[2].wait, lambda: table.push(keys, grads):
            with pytest.raises(gw.Error, match="the optimizer") as caught:
                finish()
            causes.append(type(caught.value.__cause__))
        assert causes[0] is (ZeroDivisionError if RANK == 0 else type(None))
        assert causes[1:] == [gw.StateError if RANK < 2 else type(None)] * 2
        requests[1].wait()
        table.set_learning_rate(3)
        with pytest.raises(KeyboardInterrupt):
            table.push(keys, grads)
        table.set_learning_rate(4)
        with pytest.raises(gw.Error, match="the optimizer") as caught:
            table.push(keys, grads)
        assert "update.rows has shape" in str(caught.value.__cause__)
        assert_array_equal(table.pull(keys), np.ones((100, 1)))
