"""Rank 0 is left alone with a table: while rank 1 is in a barrier, and then after its end."""

import pytest
import torch
import torch.distributed as dist

import gradweave as gw

embedding = gw.torch.Embedding("words", 1, "init=zero lr=1")  # before there are ranks
dist.init_process_group("gloo")
model, keys = torch.nn.parallel.DistributedDataParallel(embedding), torch.arange(9)
optimizer = torch.optim.SGD(model.parameters(), 1)
model(keys).sum().backward()

if dist.get_rank() == 0:
    assert list(model.state_dict()["module._extra_state"]) == ["shard 0 of 2"]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(embedding._gradient.server, "_is_late", lambda _: True)
        with pytest.raises(gw.PeerTimeoutError, match=r"optimizer.step.* rank 1 is at something"):
            optimizer.step()
dist.barrier()
optimizer.step()

if dist.get_rank() == 0:
    with pytest.raises(gw.MismatchError, match="rank 1 is at its exit"):
        embedding.load("nothing")
    print("rank 0 has read", embedding(keys).sum().item())
