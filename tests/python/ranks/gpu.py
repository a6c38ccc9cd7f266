"""What only a GPU's memory and streams bring out. On two ranks, under the plugin emulated_gpu."""

import copy
import types

import emulated_gpu
import numpy as np
import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel as DDP
from torch.testing import assert_close

import gradweave as gw

RANK = gw.world().rank


@pytest.fixture(scope="module", autouse=True)
def _process_group():
    gw.torch.init_process_group()
    yield
    dist.destroy_process_group()


def twins(width, options="", **settings):
    """At a width that 128 divides, the caching allocator leaves no gap between two tensors."""
    module = nn.Sequential(*[nn.Linear(width, width) for _ in range(3)])
    plain, hooked = (DDP(copy.deepcopy(module), **settings) for _ in range(2))
    return plain, hooked, gw.torch.attach(hooked, options)


def gradients(model, step):
    generator = torch.Generator().manual_seed(2 * step + RANK)
    model.zero_grad(set_to_none=True)
    model(
        torch.randn(4, model.module[0].in_features, generator=generator)
    ).square().sum().backward()
    return {name: p.grad.clone() for name, p in model.module.named_parameters()}


@pytest.mark.parametrize(
    "settings", [{}, {"bucket_cap_mb": 0.05}, {"gradient_as_bucket_view": True}], ids=str
)
@pytest.mark.parametrize("width", [128, 256])
def test_gradients_that_lie_end_to_end_equal_ddps(width, settings):
    plain, hooked, hook = twins(width, "codec=none", **settings)
    actual, expected = ([gradients(model, step) for step in range(3)] for model in (hooked, plain))
    hook.close()
    assert_close(actual, expected, rtol=0, atol=0)


def test_a_gpu_and_a_host_share_a_sync():
    arrays = {name: torch.zeros(128) if RANK else np.zeros(128, np.float32) for name in "ab"}
    with gw.Sync(arrays) as sync:
        for step in range(2):
            for array in arrays.values():
                array[:] = step + RANK
            sync.ready(*arrays)
            sync.wait()
            assert [array.tolist() for array in arrays.values()] == [[2 * step + 1] * 128] * 2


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
    plain, hooked, hook = twins(128, "codec=none")
    assert not torch.equal(gradients(hooked, 0)["0.weight"], gradients(plain, 0)["0.weight"])
    hook.close()


def test_a_write_past_a_tensor_is_found(monkeypatch):
    gpu, tensor = emulated_gpu.gpu, torch.ones(8)
    address = gpu.address
    monkeypatch.setattr(gpu, "address", lambda *arguments: address(*arguments) + 4)
    gw.broadcast(tensor if RANK else np.ones(8, np.float32))
    assert gpu.take_stray_bytes() == 4 * RANK
