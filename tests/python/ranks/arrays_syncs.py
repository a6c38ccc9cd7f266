"""Syncs of NumPy arrays."""

import copy
import dataclasses
import gc
import weakref

import numpy as np
import pytest
from arrays import FOLDER, RANK, TOTAL, own, read_only
from numpy.testing import assert_allclose, assert_array_equal

import gradweave as gw


def test_sync_weights_and_delivers_late():
    tensors = {"a": own(100_000), "b": own(3, 2, dtype=np.float64)}
    with gw.Sync(tensors, "op=mean staleness=1", overrides={"b": "op=sum"}) as sync:
        sync.set_weight(RANK)
        sync.ready("b", "a")
        assert sync.wait() == []
        (step,) = sync.drain()
        assert step == gw.Step(number=0, weight=3, nonfinite=False)
        with pytest.raises(dataclasses.FrozenInstanceError):
            step.weight = 1
        assert_allclose(tensors["a"], 8 / 3, rtol=1e-6)
        assert_array_equal(tensors["b"], np.full((3, 2), 8))
        assert sync.counters()["steps"] == 1


def test_sync_keeps_its_arrays_until_it_is_closed():
    array = own(100_000)
    alive = weakref.ref(array)
    sync = gw.Sync({"a": array})
    sync.ready("a")
    del array
    while not sync.done():
        gc.collect()
    sync.wait()
    assert_array_equal(alive(), np.full(100_000, TOTAL))
    sync.close()
    assert alive() is None
    sync.close()
    with pytest.raises(gw.StateError, match="the sync is closed"):
        sync.ready("a")


def test_sync_refuses_an_array_that_was_replaced():
    named, listed = own(4), {"a": own(6).reshape(2, 3)}
    with gw.Sync({"a": named}) as first, gw.Sync(listed) as second:
        for sync in first, second:
            sync.ready("a")
            sync.wait()
        named, listed["a"] = named / 2, listed["a"] / 2
        for sync in first, second:
            with pytest.raises(gw.StateError, match="'a' has been replaced by another array"):
                sync.ready("a")


def test_sync_takes_arrays_that_only_views_or_a_mapping_keep():
    flat, base, listed = own(8), own(4), own(4)
    view, kept, reused = base[:], {"a": listed}, {"a": flat[:4]}
    syncs = [gw.Sync(tensors) for tensors in (reused, {"a": base}, kept, {"a": own(4)})]
    reused["a"] = flat[4:]
    syncs.append(gw.Sync(reused))
    del base, listed
    for sync in syncs:
        with sync:
            sync.ready("a")
            sync.wait()
    assert_array_equal(np.concatenate([flat, view, kept["a"]]), np.full(16, TOTAL))


def test_sync_owes_what_it_has_not_delivered():
    array = np.random.default_rng(RANK).standard_normal((50, 60), np.float32)
    exact = gw.allreduce("exact", array.copy())
    with gw.Sync({"a": array}, "codec=1bit") as sync:
        sync.ready("a")
        sync.wait()
        owed = sync.residual("a")
        assert np.abs(owed).max() > 1
        assert_allclose(array + owed, exact, atol=1e-5)

        sync.save(FOLDER / "sync")
        sync.set_residual("a", 0)
        assert not sync.residual("a").any()
        sync.load(FOLDER / "sync")
        sync.set_loss_scale(2)
        assert_array_equal(sync.residual("a"), 2 * owed)
        with pytest.raises(gw.FileError, match="absent"):
            sync.load(FOLDER / "absent")


def test_sync_reports_mistakes():
    with pytest.raises(ValueError, match="'b' is read-only" if RANK == 1 else '"b"'):
        gw.Sync({"a": own(4), "b": read_only(own(4)) if RANK == 1 else own(4)})
    with pytest.raises(ValueError, match="'b' is read-only" if RANK == 1 else "disagree"):
        gw.Sync({"a": own(4), "b": read_only(own(4))} if RANK == 1 else {"a": own(4)})
    with pytest.raises(ValueError, match=r"no tensor of the sync: \['c'\]"):
        gw.Sync({"a": own(4)}, overrides={"c": ""})
    with gw.Sync({"a": own(4)}) as sync:
        with pytest.raises(KeyError, match="no tensor 'b'"):
            sync.ready("a", "b")
        with pytest.raises(gw.StateError, match='has not marked "a"'):
            sync.wait()
        with pytest.raises(TypeError, match="cannot be copied"):
            copy.copy(sync)
