"""The hook beside plain DDP: copies, late attaching and other groups."""

import copy
import itertools

import pytest
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel as DDP
from twins import (
    RANK,
    RANKS,
    Branches,
    _process_group,  # noqa: F401
    assert_equal,
    assert_near,
    batch,
    compare,
    either_path,
    gradients,
    perceptron,
    pickled,
    steps,
    twins,
)

import gradweave as gw


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("duplicate", [copy.deepcopy, pickled])
def test_a_copy_is_a_plain_ddp(duplicate):
    plain, hooked, _ = twins(perceptron(6, 6, 2), "codec=1bit")
    gradients(hooked, batch(0, 4, 6))
    assert_equal(steps((4, 6))(duplicate(hooked)), steps((4, 6))(plain))


@either_path
def test_attach_after_some_steps(options):
    module = Branches()
    plain, hooked = DDP(copy.deepcopy(module)), DDP(copy.deepcopy(module))
    for model in plain, hooked:
        steps((8, 300))(model)
    gw.torch.attach(hooked, options)
    assert_near(*(steps((8, 300), keep=True)(model) for model in (hooked, plain)))


@either_path
def test_groups_that_are_not_the_world(options):
    for size in range(1, RANKS + 1):
        for members in itertools.combinations(range(RANKS), size):
            group = dist.new_group(list(members))
            if RANK in members:
                compare(steps((4, 6)), perceptron(6, 6, 2), options, process_group=group).close()
