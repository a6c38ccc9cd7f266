"""What only a GPU's memory and streams bring out. On two ranks, under the plugin emulated_gpu."""

import types

import emulated_gpu
import numpy as np
import pytest
import torch
from twins import (
    FOLDER,
    RANK,
    Ledger,
    _process_group,  # noqa: F401
    assert_equal,
    batch,
    either_path,
    gradients,
    perceptron,
    twins,
)

import gradweave as gw


@either_path
@pytest.mark.parametrize("as_view", [False, True])
@pytest.mark.parametrize("width", [128, 256])
def test_gradients_that_lie_end_to_end_equal_ddps(width, as_view, options):
    """At a width that 128 divides, the caching allocator leaves no gap between two tensors."""
    *models, hook = twins(perceptron(*[width] * 4), options, gradient_as_bucket_view=as_view)
    results = [[gradients(model, batch(step, 4, width)) for step in range(3)] for model in models]
    hook.close()
    assert_equal(*results)


@pytest.mark.parametrize("codec", ["1bit", "4bit", "topk"])
def test_kernels_work_in_ddps_buckets_at_odd_offsets(codec):
    """A tensor that fills a bucket of the sync is not copied."""
    plain, hooked, hook = twins(perceptron(33, 35, 37), f"codec={codec} bucket=4KiB")
    ledger = Ledger()
    for step in range(3):
        ledger.add(*(gradients(model, batch(step, 4, 33)) for model in (plain, hooked)))
        hook.save(FOLDER / "odd")
        hook.load(FOLDER / "odd")
        hook.load_state_dict(hook.state_dict())
        ledger.check(hook)


def test_a_gpu_and_a_host_share_a_sync():
    arrays = {name: torch.zeros(128) if RANK else np.zeros(128, np.float32) for name in "ab"}
    with gw.Sync(arrays) as sync:
        for step in range(2):
            for array in arrays.values():
                array[:] = step + RANK
            sync.ready(*arrays)
            sync.wait()
            assert [array.tolist() for array in arrays.values()] == [[2 * step + 1] * 128] * 2


def test_integers_and_bools_are_reduced_on_the_gpu():
    assert gw.allreduce("large", torch.tensor([2**53 + RANK])).tolist() == [2**54 + 1]
    flags = torch.tensor([False, RANK == 0, True])
    assert gw.allreduce("flags", flags, "op=max").tolist() == [False, True, True]


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_rows_are_routed_scattered_and_reduced_on_the_gpu(layout):
    values = torch.arange(48).reshape(4, 3, 2, 2)
    own = (values + 100 * RANK).contiguous(memory_format=layout)
    for cut in 1, 0, 4:
        counts, part = [cut, 4 - cut], values[cut:] if RANK else values[:cut]
        routed, arrived = gw.alltoall(own, counts=counts)
        assert torch.equal(routed, torch.cat([part, part + 100]))
        assert torch.equal(gw.alltoall(routed, counts=arrived, receive_counts=counts)[0], own)
        assert torch.equal(gw.scatter(own, 1, counts=counts), part + 100)
    gw.reduce("to rank 1", own, 1)
    assert torch.equal(own, 2 * values + 100 if RANK else values)
    gw.forget("to rank 1")


def test_a_stage_is_kept_for_the_stream_that_reads_it():
    request = gw.iallreduce("with gaps", torch.ones(16)[::2])
    emulated_gpu.gpu.next_stream()
    assert request.wait().tolist() == [2] * 8
    assert emulated_gpu.gpu.recorded[-1:] == [emulated_gpu.gpu.stream]


def test_a_checkpoint_of_local_steps_waits_for_the_current_stream():
    _, model, hook = twins(perceptron(8, 8), "period=3")
    gradients(model, batch(0, 4, 8))
    torch.optim.SGD(model.parameters(), 1).step()
    emulated_gpu.gpu.next_stream()
    model.module[0].bias.data += 1
    early = hook.state_dict()
    emulated_gpu.c.cudaStreamSynchronize(emulated_gpu.gpu.stream)
    assert_equal(early, hook.state_dict())


# The emulation shows the faults that it is there for.


def test_only_tensors_launch_kernels():
    launches = [emulated_gpu.c.twins_launches()]
    for array in np.ones(8), torch.from_numpy(np.ones(8)), torch.ones(8, dtype=torch.float64):
        assert gw.allreduce("launches", array).tolist() == [2] * 8
        gw.forget("launches")
        launches.append(emulated_gpu.c.twins_launches())
    assert (gw.allreduce("kernels", np.diff(np.float32(launches))) > 0).tolist() == [0, 0, 1]


def test_the_wrong_stream_gives_wrong_gradients(monkeypatch):
    default = types.SimpleNamespace(cuda_stream=0)
    monkeypatch.setattr(torch.cuda, "current_stream", lambda device=None: default)
    plain, hooked, hook = twins(perceptron(8, 8))
    right, wrong = (gradients(model, batch(0, 4, 8))["0.weight"] for model in (plain, hooked))
    hook.close()
    assert not torch.equal(wrong, right)


def test_a_write_past_a_tensor_is_found(monkeypatch):
    gpu, tensor = emulated_gpu.gpu, torch.ones(8)
    address = gpu.address
    monkeypatch.setattr(gpu, "address", lambda *arguments: address(*arguments) + 4)
    gw.broadcast(tensor if RANK else np.ones(8, np.float32))
    assert gpu.take_stray_bytes() == 4 * RANK
