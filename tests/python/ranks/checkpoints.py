"""Checkpoints of release 0.1.0, and copies made by the safetensors package. On two ranks.

Two ranks of that release wrote the files in tests/checkpoint/released, with the tensors and options
below. Between them they have every kind of entry and of metadata. They must never be written anew.
"""

import json
import os
import re
from pathlib import Path
from urllib.parse import quote

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from safetensors import safe_open
from safetensors.numpy import save_file

import gradweave as gw

RANK = gw.world().rank
FOLDER = Path(os.environ["FOLDER"])
RELEASED = Path(__file__).parents[2] / "checkpoint" / "released"

TENSORS = {
    "weight": (40, torch.float32, ""),
    "bias": (5, torch.float64, "op=sum codec=1bit block=4"),
    "half": (9, torch.float16, "codec=topk ratio=0.25 momentum=0.5"),
    'brain/é "%': (7, torch.bfloat16, "codec=drive block=32 seed=5"),
    "exact": (3, torch.float32, "codec=none op=sum momentum=0.5"),
    "empty": (0, torch.float32, ""),
}
# What that release pulled for the key 12345, which has no row.
INITIAL_ROWS = {
    "adagrad": [-0.15025582909584045, -0.2453119307756424, -0.2139565348625183],
    "sgd": [0, 0, 0],
    "user": [-0.3216875195503235, 0.1748407930135727, 0.48293378949165344],
}
FILES = ["sync", *(f"table-{optimizer}" for optimizer in INITIAL_ROWS)]


def open_sync(tensors=None):
    tensors = {} if tensors is None else tensors
    tensors |= {name: torch.zeros(n, dtype=dtype) for name, (n, dtype, _) in TENSORS.items()}
    options = "op=mean codec=4bit block=8 staleness=4 lag=bounded nonfinite=skip"
    return gw.Sync(tensors, options, overrides={name: t[2] for name, t in TENSORS.items()})


def heavy_ball(update):
    update.state[:] = 0.5 * update.state + update.grads[:, :2]
    update.rows[:] -= update.lr * update.grads


def open_table(optimizer):
    built_in = "" if optimizer == "user" else f"optimizer={optimizer}"
    table = gw.Table("items/é", 3, f"admit=3 lr=0.5 {built_in}")
    if optimizer == "user":
        table.set_optimizer(heavy_ball, 2)
    return table


def open_owner(file):
    return open_sync() if file == "sync" else open_table(file.removeprefix("table-"))


def read(path):
    with safe_open(path, "numpy") as file:
        return {key: file.get_tensor(key) for key in file.keys()}, file.metadata()  # noqa: SIM118


def copy_by_package(source, change=lambda _entries, _metadata: None):
    path = FOLDER / "copy.safetensors"
    gw.barrier()
    if RANK == 0:
        entries, metadata = read(source)
        change(entries, metadata)
        save_file(entries, path, metadata or None)
        assert path.read_bytes() != source.read_bytes()
    gw.barrier()
    return path


def saved(owner):
    path = FOLDER / "saved.safetensors"
    gw.barrier()
    owner.save(path)
    return path


def assert_same_contents(path, original):
    (entries, metadata), (wanted, wanted_metadata) = read(path), read(original)
    # Saving adds the errors of `drive`, which start as zeros.
    assert all(
        key.endswith("/coding_error") and not entries[key].any() for key in entries.keys() - wanted
    )
    for key, values in wanted.items():
        assert entries[key].dtype == values.dtype
        assert_array_equal(entries[key][row_order(entries, key)], values[row_order(wanted, key)])
    for key in wanted_metadata.keys() - {"header_xxh3", "data_xxh3"}:
        # Saving adds the layouts, which the released files lack.
        assert re.sub(r',"layout":"[^"]*"', "", metadata[key]) == wanted_metadata[key]


def row_order(entries, key):
    """A table's rows stand in any order."""
    name, kind = key.rsplit("/", 1)
    keys = entries.get(f"{name}/{'candidates' if kind in ('candidates', 'counts') else 'keys'}")
    return slice(None) if keys is None else keys.argsort()


@pytest.mark.parametrize("copied", [False, True])
@pytest.mark.parametrize("file", FILES)
def test_released_file_is_loaded_and_saved_whole(file, copied):
    original = RELEASED / f"{file}.safetensors"
    with open_owner(file) as owner:
        owner.load(copy_by_package(original) if copied else original)
        assert_same_contents(saved(owner), original)
        if file == "sync":
            owner.drain()


def test_released_sync_goes_on_where_it_was():
    entries, metadata = read(RELEASED / "sync.safetensors")
    assert json.loads(metadata["delivered"]) == [3, 4]

    def entry(name, kind, shape):
        return entries.get(f"{quote(name, safe='/ ')}/{kind}", np.zeros(shape))

    tensors = {}
    with open_sync(tensors) as sync:
        sync.load(RELEASED / "sync.safetensors")
        assert sync.counters()["steps"] == 6
        for name, (count, _, options) in TENSORS.items():
            owed = entry(name, "value_residual", (2, count)).sum(0) / (2 - ("op=sum" in options))
            owed += entry(name, "total_residual", count) + entry(name, "carry", count)
            assert_allclose(sync.residual(name), owed, atol=1e-6)

        steps = [(step.number, step.weight, step.nonfinite) for step in sync.drain()]
        assert steps == [(3, 4, False), (4, 2, True), (5, 6, False)][RANK:]
        for name, tensor in tensors.items():
            results = torch.from_numpy(entry(name, "results", ())[RANK:].sum(0))
            results += torch.from_numpy(entry(name, "carry", tensor.shape))
            torch.testing.assert_close(tensor, results.to(tensor.dtype))

        # With no new gradient, what is left of the velocities comes.
        for tensor in tensors.values():
            tensor.zero_()
        sync.ready(*tensors)
        early = tensors["exact"].clone() if sync.wait() else 0
        late = tensors["exact"] if sync.drain() else 0
        expected = 0.5 * entries["exact/momentum"].sum(0)
        assert_allclose(early + late, expected, atol=1e-6)


@pytest.mark.parametrize("optimizer", INITIAL_ROWS)
def test_released_table_goes_on_where_it_was(optimizer):
    path = RELEASED / f"table-{optimizer}.safetensors"
    entries = {key.rsplit("/", 1)[1]: values for key, values in read(path)[0].items()}
    keys, candidates = entries["keys"], entries["candidates"]
    assert sorted(keys.tolist()) == [0, 7, 2**40, 2**63, 2**64 - 1]

    with open_table(optimizer) as table:
        table.load(path)
        assert (table.size(), table.counters()["pushes"]) == (5, 4)
        assert_array_equal(table.pull(keys), entries["rows"])
        assert table.pull(np.array([12345]))[0].tolist() == INITIAL_ROWS[optimizer]

        initial = table.pull(candidates)
        both = np.concatenate([keys, candidates])
        table.push(both, np.ones((both.size, 3), np.float32))
        rate = 0.5 * np.sqrt(3 / (3 + entries["state"])) if optimizer == "adagrad" else 0.5
        assert_allclose(table.pull(keys), entries["rows"] - 2 * rate, atol=1e-6)
        assert sorted(entries["counts"].flat) == [1, 2]
        assert_allclose(table.pull(candidates), initial - (entries["counts"] == 2), atol=1e-6)


def test_new_file_with_many_tensors_loads_from_a_copy():
    random = np.random.default_rng(0)
    sizes, dtypes = random.integers(0, 50, 300), [np.float32, np.float64, np.float16]
    arrays = {
        f"{random.integers(1000)}/{i}": np.zeros(n, dtypes[i % 3]) for i, n in enumerate(sizes)
    }
    with gw.Sync(arrays, "codec=1bit momentum=0.5 staleness=1") as sync:
        for array in arrays.values():
            array[:] = random.standard_normal(array.size) * (1 + RANK)
        sync.ready(*arrays)
        sync.wait()
        first = FOLDER / "first.safetensors"
        sync.save(first)
        sync.drain()
        sync.load(copy_by_package(first))
        assert saved(sync).read_bytes() == first.read_bytes()
        sync.drain()


def flip_a_bit(entries, _):
    values = entries[max(entries, key=lambda key: entries[key].nbytes)]
    values.view(np.uint8).flat[-4] ^= 1


def swap_alike_entries(entries, _):
    a, b = ("half/momentum", "half/value_residual")
    entries[a], entries[b] = entries[b], entries[a]


def rename_an_entry(entries, _):
    entries["exact/total_residual"] = entries.pop("exact/carry")


@pytest.mark.parametrize(
    ("file", "change", "words"),
    [
        ("sync", flip_a_bit, "data do not match"),
        ("table-adagrad", flip_a_bit, "data do not match"),
        ("sync", swap_alike_entries, "data do not match"),
        ("sync", rename_an_entry, "header does not match"),
        ("sync", lambda entries, _: entries.pop("exact/carry"), "header does not match"),
        ("sync", lambda _, metadata: metadata.update(undone="0"), "header does not match"),
        ("sync", lambda _, metadata: metadata.update(tensors="{"), "header does not match"),
        ("table-sgd", lambda _, metadata: metadata.update(seed="1"), "header does not match"),
        ("table-sgd", lambda _, metadata: metadata.pop("data_xxh3"), "lacks a checksum"),
        ("table-sgd", lambda _, metadata: metadata.clear(), "needs metadata="),
    ],
)
def test_changed_copy_is_refused(file, change, words):
    path = copy_by_package(RELEASED / f"{file}.safetensors", change)
    with open_owner(file) as owner, pytest.raises(gw.Error, match=words):
        owner.load(path)
