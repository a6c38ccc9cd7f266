"""The hook beside plain DDP: uneven inputs."""

import pytest
from torch import nn
from torch.distributed.algorithms.join import Join
from twins import (
    RANK,
    Branches,
    Lookup,
    _process_group,  # noqa: F401
    assert_near,
    assert_same_on_all_ranks,
    batch,
    compare,
    either_path,
    gradients,
    ids,
    recent,
    steps,
    twins,
)


@either_path
@pytest.mark.parametrize("divide", [False, True])
@pytest.mark.parametrize("keep", [False, True])
def test_join(options, divide, keep):
    def program(model):
        results = []
        for _epoch in range(2):
            with model.join(divide_by_initial_world_size=divide):
                results += steps((8, 300), count=5 - 2 * RANK, keep=keep)(model)
        return [*results, gradients(model, batch(9, 8, 300))]

    compare(program, Branches(), options)


@either_path
@pytest.mark.parametrize("divide", [False, True])
def test_join_of_two_models(options, divide):
    results = []
    pairs = (twins(nn.Linear(6, 2), options)[:2] for _ in range(2))
    for models in zip(*pairs, strict=True):
        with Join(models, divide_by_initial_world_size=divide):
            results.append([gradients(m, batch(s, 4, 6)) for s in range(3 - RANK) for m in models])
    assert_near(*results[::-1])


@recent
@pytest.mark.parametrize("divide", [False, True])
def test_join_with_sparse_gradients(divide):
    def program(model):
        with model.join(divide_by_initial_world_size=divide):
            return [gradients(model, ids(step)) for step in range(2, 4 + RANK)]

    compare(program, Lookup(nn.Embedding), "")


@pytest.mark.parametrize("as_view", [False, True])
def test_joined_rank_defers_what_the_others_do(as_view):
    settings = {"find_unused_parameters": True, "gradient_as_bucket_view": as_view}
    _, model, _ = twins(Branches(), "codec=1bit", **settings)
    with model.join():
        for step, heads in enumerate([(0, 1), (0, 1), (0,), (0,)][: 2 + 2 * RANK]):
            gradients(model, batch(step, 8, 300), heads)
    assert_same_on_all_ranks(gradients(model, batch(9, 8, 300)))
