"""Embedding and EmbeddingBag. Most tests run one program on them, and on PyTorch's under DDP."""

import contextlib
import copy
import gc
import io
import os
import pickle
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel as DDP
from torch.nn.utils import clip_grad_norm_, clip_grad_value_
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import gradweave as gw
from gradweave._embedding.batch import _GOLDEN
from gradweave.torch import Embedding, EmbeddingBag

WORDS, DIM, LR = 30, 4, 0.2
ALL = torch.arange(WORDS)
FOLDER = Path(os.environ["FOLDER"])
modern = pytest.mark.skipif(torch.__version__ < "2.7", reason="needs a later PyTorch")

(dist if "RANK" in os.environ else gw.torch).init_process_group("gloo")
RANK, RANKS = dist.get_rank(), dist.get_world_size()
PAIR, OTHER_PAIR = dist.new_group([0, 1]), dist.new_group([1, 2])


@pytest.fixture(scope="module", autouse=True)
def _process_group():
    yield
    dist.destroy_process_group()


def rows_of(module):
    if isinstance(module, nn.Embedding | nn.EmbeddingBag):
        return module.weight.detach()
    with torch.no_grad():
        return module(ALL if isinstance(module, Embedding) else ALL[:, None])


def twins(kind="EmbeddingBag", options="", group=None, **settings):
    """PyTorch's and ours, with the same rows."""
    theirs = getattr(nn, kind)(WORDS, DIM, **settings)
    ours = getattr(gw.torch, kind)("words", DIM, options, process_group=group, **settings)
    ours.load_state_dict(theirs.state_dict())
    return theirs, ours


class Model(nn.Module):
    def __init__(self, first, second):
        super().__init__()
        torch.manual_seed(1)
        self.first, self.second, self.head = first, second, nn.Linear(DIM, 2)

    def forward(self, keys, features=None):
        pooled = features(self, keys) if features else self.first(keys) * self.second(keys.flip(0))
        return self.head(pooled).float().sub(1).square().mean()


def batches(steps=4):
    """Of different sizes, with keys that repeat within a rank, that ranks share, and that not."""
    random = torch.Generator().manual_seed(RANK)
    return [torch.randint(WORDS - 5, (3 + RANK + i, 3), generator=random) for i in range(steps)]


def sgd(model, **settings):
    return torch.optim.SGD(model.parameters(), LR, **settings)


def train(model, optimizer=None, features=None, before_step=lambda: None):
    optimizer = optimizer or sgd(model)
    for keys in batches():
        optimizer.zero_grad()
        model(keys, features).backward()
        before_step()
        optimizer.step()


def compare(program, wrap=DDP, tolerance=1e-5, group=None):
    torch.manual_seed(0)
    results = []
    for tables in zip(twins(group=group), twins(group=group), strict=True):
        initial, model = rows_of(tables[0]).clone(), Model(*tables)
        returned = program(wrap(model))
        results.append([*map(rows_of, tables), model.head.weight, returned or 0])
        assert (results[-1][0] - initial).abs().max() > 1e-3
    assert_close(*results, atol=tolerance, rtol=tolerance)


def allowing_unused(model):
    return DDP(model, find_unused_parameters=True)


# Lookups


@pytest.mark.parametrize(
    ("form", "padding"), [("matrix", 2), ("offsets", None), ("last offset", 2)]
)
@pytest.mark.parametrize("mode", ["sum", "weighted", "mean", "max"])
def test_a_bag_is_pytorchs(mode, form, padding):
    torch.manual_seed(0)
    settings = {"mode": mode.replace("weighted", "sum"), "padding_idx": padding}
    results = []
    for bag in twins(include_last_offset=form == "last offset", **settings):
        model, seen = DDP(bag), []
        optimizer = sgd(model)
        for keys in batches(3):
            keys[0], offsets = 2, None
            if form != "matrix":  # some bags are empty
                keys, last = keys.flatten().int(), [keys.numel()] * (form == "last offset")
                offsets = torch.tensor([0, 0, 2, 7, 7, 8, *last], dtype=torch.int32)
            weights = keys.sin().requires_grad_() if mode == "weighted" else None
            optimizer.zero_grad()
            pooled = model(keys, offsets, weights)
            pooled.sin().sum().backward()
            optimizer.step()
            seen += [pooled, *([] if weights is None else [weights.grad])]
        bag.include_last_offset = False
        results.append([*seen, rows_of(bag)])
    assert_close(*results)


@pytest.mark.parametrize("padding", [None, 2])
def test_an_embedding_is_pytorchs(padding):
    torch.manual_seed(0)
    results = []
    for embedding in twins("Embedding", padding_idx=padding):
        model = DDP(embedding)
        optimizer = sgd(model)
        for keys in [*batches(), torch.tensor(2), ALL.view(2, 3, 5)[..., ::2]]:
            optimizer.zero_grad()
            model(keys).add_(1).sin().sum().backward()
            optimizer.step()
        results.append(rows_of(embedding))
    assert_close(*results)


@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
def test_ranks_with_empty_batches_count(mode):
    bag = EmbeddingBag("words", 1, "init=zero lr=1", mode=mode, padding_idx=-1)
    optimizer, nothing = sgd(bag), ALL[:0]
    assert bag(nothing, nothing).shape == bag(nothing.view(0, 3)).shape == (0, 1)
    assert bag(nothing.view(2, 0)).tolist() == bag(torch.full((2, 2), -1)).tolist() == [[0], [0]]
    bag(torch.tensor([7]) if RANK == 0 else nothing, torch.tensor([0])).sum().backward()
    optimizer.step()
    assert_close(bag(torch.tensor([[7]])).item(), -1 / RANKS)


def test_any_key_has_a_row_but_only_a_step_creates_it():
    embedding = Embedding("words", 1, "init=zero lr=1 op=sum", padding_idx=2**64 - 2)
    optimizer = sgd(embedding)
    keys = torch.tensor([-(2**63), -2, -1, 0, 2**32, 2**63 - 1]).repeat(8)
    embedding.eval()(keys + 7)
    embedding(keys).sum().backward()
    with embedding.table() as table:
        assert table.size() == 0
    optimizer.step()
    with embedding.table() as table:
        assert table.size() == 5
    assert embedding(keys[:6]).div(-8 * RANKS).flatten().tolist() == [1, 0, 1, 1, 1, 1]
    if hasattr(torch, "uint64"):
        assert_close(embedding(keys[:6].view(torch.uint64)), embedding(keys[:6]))


def test_keys_whose_hashes_collide_keep_their_own_rows():
    embedding = Embedding("words", 1, "init=zero lr=1")
    optimizer = sgd(embedding)
    keys = torch.tensor([0, (pow(_GOLDEN, -1, 2**64) + 2**63) % 2**64 - 2**63] * 2 + [0])
    embedding(keys).sum().backward()
    optimizer.step()
    assert embedding(keys).flatten().tolist() == [-3, -2, -3, -2, -3]


def test_bad_input_is_one_ranks_error():
    bag = EmbeddingBag("words", DIM, mode="sum")
    for error, words, *arguments in [
        (TypeError, "integer type", ALL.float()[None]),
        (TypeError, "not a tensor", [[1]]),
        (ValueError, "two dimensions", ALL),
        (ValueError, "two dimensions", ALL[None], ALL[:1]),
        (ValueError, "must rise", ALL, torch.tensor([1, 2])),
        (ValueError, "must rise", ALL, torch.tensor([0, 5, 3])),
        (ValueError, "must rise", ALL, torch.tensor([0, WORDS + 1])),
        (ValueError, "has shape", ALL[None], None, torch.ones(3)),
    ][RANK::RANKS]:
        with pytest.raises(error, match=words):
            bag(*arguments)
    with pytest.raises(gw.MismatchError, match="dim"):
        Embedding("words", DIM + RANK)
    with pytest.raises(gw.OptionError):
        Embedding("words", DIM, "lr=fast" if RANK == 1 else "")
    assert rows_of(bag).shape == (WORDS, DIM)


# Ranks that differ


def test_ranks_may_differ_in_their_lookups_and_their_order():
    def features(model, keys):
        if RANK == 0:
            return model.first(keys) * model.second(keys) + model.first(keys.flip(1)[:, :2])
        return model.second(keys) - model.first(keys) if RANK == 1 else torch.ones(1, DIM)

    compare(lambda model: train(model, features=features), allowing_unused)


def test_one_rank_evaluates_while_the_others_wait_or_go_on():
    def program(model):
        optimizer, losses = sgd(model), []
        for step, keys in enumerate(batches()):
            with torch.inference_mode():
                losses += [model.module(keys + i) for i in range(3 * (RANK == 0))]
            if step % 2:
                dist.barrier()
            optimizer.zero_grad()
            model(keys).backward()
            optimizer.step()
        return losses

    compare(program)


def test_a_rank_that_has_joined_takes_the_others_steps():
    def program(model):
        optimizer = sgd(model)
        with model.join():
            for keys in batches(2 + RANK):
                optimizer.zero_grad()
                model(keys).backward()
                clip_grad_norm_(model.parameters(), 0.5)
                optimizer.step()

    compare(program)


@modern
def test_zero_may_step_for_a_rank_that_has_joined():
    from torch.distributed.algorithms.join import Join
    from torch.distributed.optim import ZeroRedundancyOptimizer

    embedding = Embedding("words", 1, "init=zero lr=3")
    model = DDP(nn.Sequential(embedding, nn.Linear(1, 1, bias=False)))
    nn.init.ones_(model.module[1].weight)
    groups = [{"params": [embedding.handle]}, {"params": [model.module[1].weight], "lr": 0}]
    optimizer = ZeroRedundancyOptimizer(groups, torch.optim.SGD, lr=1)
    with Join([model, optimizer]):
        for _ in range(1 + RANK):
            optimizer.zero_grad()
            model(ALL).sum().backward()
            optimizer.step()
    assert rows_of(embedding).eq(-6).all()


def test_an_optimizer_may_maximize():
    compare(lambda model: train(model, sgd(model, maximize=True)))


@modern
def test_an_optimizer_may_step_in_the_backward_pass():
    embedding = Embedding("words", 1, "init=zero lr=1")
    optimizer = sgd(embedding)
    embedding.handle.register_post_accumulate_grad_hook(lambda _: optimizer.step())
    embedding(ALL).sum().backward()
    assert rows_of(embedding).eq(-1).all()


def test_nothing_that_is_added_to_a_handles_gradient_counts_as_a_factor():
    embedding = Embedding("words", 1, "init=zero lr=1")
    optimizer = sgd(embedding)
    for _ in range(2):
        (embedding(ALL).sum() + embedding.handle.sum()).backward()
    optimizer.step()
    assert rows_of(embedding).eq(-2).all()

    embedding(ALL).sum().backward()
    embedding.handle.grad += 1e-3
    with pytest.raises(gw.StateError, match="can only be scaled"):
        optimizer.step()


def test_a_process_group_has_its_own_table():
    if RANK < 2:
        compare(train, lambda model: DDP(model, process_group=PAIR), group=PAIR)
    else:
        with pytest.raises(ValueError, match="not in the table's process group"):
            Embedding("words", DIM, process_group=PAIR)


def test_a_call_that_some_ranks_miss_is_an_error_and_loses_nothing():
    embedding = Embedding("words", 1, "init=zero lr=1")
    optimizer = sgd(embedding)
    embedding(ALL).sum().backward()
    call = optimizer.step if RANK else lambda: embedding.save(FOLDER / "never")
    with pytest.raises(gw.MismatchError, match=r"all ranks must come to .* but rank"):
        call()
    optimizer.step()
    assert rows_of(embedding).unique().tolist() == [-1]


# The loop


@pytest.mark.parametrize("set_to_none", [False, True])
@pytest.mark.parametrize("no_sync", [False, True])
def test_gradients_accumulate_until_they_are_cleared(no_sync, set_to_none):
    def program(model):
        optimizer = sgd(model)
        for keys in batches():
            model(keys + 1).backward()
            optimizer.zero_grad(set_to_none)
            with model.no_sync() if no_sync else contextlib.nullcontext():
                model(keys + 2).backward()
            model(keys, None if RANK else lambda m, k: m.second(k)).backward()
            for parameter in model.parameters():
                parameter.grad /= 2
            optimizer.step()

    compare(program, allowing_unused)


def test_only_backward_counts_and_each_time():
    def program(model):
        optimizer = sgd(model)
        for keys in batches():
            optimizer.zero_grad()
            torch.autograd.grad(model.module(keys + 1), list(model.parameters()))
            with model.no_sync():
                loss = model(keys)
                loss.backward(retain_graph=True)
                loss.backward()
            model(keys + 2).backward()
            optimizer.step()

    compare(program)


@pytest.mark.parametrize("reentrant", [False, True])
def test_activation_checkpointing(reentrant):
    def features(model, keys):
        def inner(one):
            return model.first(keys) * model.second(keys) * one

        return checkpoint(inner, torch.ones(1, requires_grad=True), use_reentrant=reentrant)

    compare(lambda model: train(model, features=features))


@pytest.mark.parametrize("order", [2, 1, float("inf"), "values"])
def test_clipping_counts_the_tables(order):
    def program(model):
        norms = []

        def clip():
            if order == "values":
                return clip_grad_value_(model.parameters(), 0.01)
            return norms.append(clip_grad_norm_(model.parameters(), 0.5, order))

        train(model, before_step=clip)
        return norms

    compare(program)


def test_the_rate_follows_a_schedule_and_a_closure_runs_first():
    def program(model):
        optimizer = sgd(model)
        schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: step / 2)
        for keys in batches():
            optimizer.step(lambda keys=keys: (optimizer.zero_grad(), model(keys).backward()))
            schedule.step()

    compare(program)


@pytest.mark.parametrize(
    ("kind", "options", "rate"),
    [("SGD", "lr=3", 3), ("AdamW", "lr=3", 3), ("AdamW", "", 0.05), ("SparseAdam", "lr=3", 3)],
)
def test_a_rate_of_its_own_follows_the_optimizers_changes(kind, options, rate):
    embedding = Embedding("words", 1, f"init=zero {options}")
    optimizer = getattr(torch.optim, kind)([{"params": [embedding.handle], "lr": 0.1}], 0.7)
    optimizer.param_groups[0]["lr"] /= 4
    embedding(ALL).sum().backward()
    optimizer.step()
    optimizer.step()
    assert_close(rows_of(embedding), torch.full((WORDS, 1), -rate / 4))


@modern
@pytest.mark.parametrize("fused", [False, True])
def test_an_overflow_in_one_ranks_table_skips_the_step_on_all(fused):
    def features(model, keys):
        rows = model.first(keys)
        if RANK == 1 and len(keys) == 5:
            rows.register_hook(lambda grad: grad * torch.inf)
        return rows * model.second(keys)

    def program(model):
        optimizer, scaler = sgd(model, fused=fused), torch.amp.GradScaler("cpu", 64.0)
        for keys in batches():
            optimizer.zero_grad()
            with torch.autocast("cpu", torch.float16):
                loss = model(keys, features)
            scaler.scale(loss).backward()
            if not fused:
                scaler.unscale_(optimizer)
                clip_grad_norm_(model.parameters(), 0.5)
            scaler.step(optimizer)
            scaler.update()
        assert scaler.get_scale() == 32

    compare(program, tolerance=1e-3)


def test_without_a_scaler_an_overflow_is_an_error_that_changes_nothing():
    embedding = Embedding("words", 1, "init=zero")
    optimizer = sgd(embedding)
    embedding(ALL).sum().div(RANK).backward()
    with pytest.raises(gw.NonFiniteError):
        optimizer.step()
    assert not rows_of(embedding).any()


def test_zero_steps_the_table_once():
    from torch.distributed.optim import ZeroRedundancyOptimizer

    def program(model):
        train(model, ZeroRedundancyOptimizer(model.parameters(), torch.optim.SGD, lr=LR))

    compare(program)


@pytest.mark.parametrize("settings", [{}, {"static_graph": True, "gradient_as_bucket_view": True}])
def test_beside_the_hook(settings):
    def hooked(model):
        gw.torch.attach(ddp := DDP(model, **settings))
        return ddp

    compare(train, hooked)


@pytest.mark.parametrize("options", ["codec=drive", "staleness=1", "period=2"])
def test_the_hooks_options_do_not_touch_the_table(options):
    def features(model, keys):
        return model.first(keys)

    def program(model, hook=None):
        optimizer = torch.optim.SGD([{"params": model.parameters()}], LR)
        for keys in batches():
            optimizer.zero_grad()
            (model(keys, features) * 0 + model.module.first(keys).sin().sum()).backward()
            optimizer.step()
        if hook is not None:
            hook.synchronize()
        return rows_of(model.module.first)

    plain, hooked = (DDP(Model(EmbeddingBag("words", DIM), None)) for _ in range(2))
    assert_close(program(hooked, gw.torch.attach(hooked, options)), program(plain))


@modern
def test_beside_fully_shard_which_must_ignore_the_tables():
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard

    mesh = init_device_mesh("cpu", (RANKS,))
    plain, ignoring, sharding = (fresh(options="") for _ in range(3))
    train(DDP(plain))
    handles = {ignoring.first.handle, ignoring.second.handle}
    train(fully_shard(ignoring, mesh=mesh, ignored_params=handles))
    assert_close(rows_of(ignoring.first), rows_of(plain.first))
    with pytest.raises(TypeError, match="ignored_params"):
        train(fully_shard(sharding, mesh=mesh))


@modern
def test_compiled():
    compare(train, lambda model: DDP(torch.compile(model, backend="eager")))


def test_a_table_must_be_trained_or_frozen():
    model = Model(EmbeddingBag("words", DIM), EmbeddingBag("others", DIM).requires_grad_(False))
    with pytest.raises(
        gw.StateError, match='no optimizer holds the parameter of the table "words"'
    ):
        train(model, sgd(model.head))
    with pytest.raises(TypeError, match="LBFGS"):
        torch.optim.LBFGS(model.parameters())
    train(model)
    assert (model.first.counters()["pushes"], model.second.counters()["pushes"]) == (4, 0)


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16, torch.float16])
def test_rows_come_in_the_modules_type(dtype):
    embedding = Embedding("words", 1, "init=zero lr=1").to("meta").to_empty(device="cpu").to(dtype)
    optimizer = sgd(embedding)
    embedding(ALL).sum().backward()
    embedding.handle.grad /= 4
    optimizer.step()
    assert_close(rows_of(embedding), torch.full((WORDS, 1), -0.25, dtype=dtype))


# Checkpoints

RICH = "optimizer=adagrad lr=0.5 admit=2 capacity=25"


def fresh(group=None, options=RICH):
    return Model(*(EmbeddingBag(name, DIM, options, process_group=group) for name in "ab"))


def contents(model):
    return rows_of(model.first), rows_of(model.second), model.head.weight


def test_a_weight_beyond_the_capacity_is_refused():
    module = fresh(options="capacity=1000").first
    module.load_state_dict({"weight": torch.ones(20, DIM)})
    with pytest.raises(ValueError, match="2000 rows, more than the capacity"):
        module.load_state_dict({"weight": torch.zeros(2000, DIM)})
    assert module(torch.tensor([[19]])).eq(1).all()


@pytest.mark.parametrize("way", ["state_dict", "file"])
def test_a_run_resumes_bit_for_bit(way):
    saved, resumed = DDP(fresh()), DDP(fresh())
    train(saved)
    resumed.module.first.load_state_dict({"weight": torch.ones(20, DIM)})
    if way == "state_dict":
        torch.save(saved.state_dict(), buffer := io.BytesIO())
        resumed.load_state_dict(torch.load(io.BytesIO(buffer.getvalue())))
    else:
        for name in ("first", "second"):
            saved.module.get_submodule(name).save(FOLDER / name)
            resumed.module.get_submodule(name).load(FOLDER / name)
        resumed.module.head.load_state_dict(saved.module.head.state_dict())
    train(saved)
    train(resumed)
    assert_close(contents(resumed.module), contents(saved.module), rtol=0, atol=0)
    assert resumed.module.first.counters()["rows"] == saved.module.first.counters()["rows"]


def test_a_state_that_lacks_rows_is_refused():
    model = fresh()
    early = model.state_dict()
    train(model)
    before, shared = contents(model), [model.state_dict() if RANK == 0 else None]
    dist.broadcast_object_list(shared)
    with pytest.raises(gw.MismatchError, match=r"no rank has shard 1 .* save\(\) on all ranks"):
        model.load_state_dict(shared[0])
    with pytest.raises(gw.MismatchError, match="pushes"):
        model.load_state_dict(early if RANK else shared[0])
    for bad in (torch.ones(5, DIM + 1), torch.ones(6, DIM), torch.full((5, DIM), torch.nan)):
        with pytest.raises(ValueError, match=r"weight|refused there"):
            model.first.load_state_dict({"weight": bad if RANK == 1 else torch.ones(5, DIM)})
    assert_close(contents(model), before)


@modern
def test_distributed_checkpoints_load_on_more_or_fewer_ranks():
    import torch.distributed.checkpoint as dcp
    from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict

    def state_of(model):
        optimizer = torch.optim.Adam(model.parameters())
        optimizer.zero_grad()
        return dict(zip("mo", get_state_dict(model, optimizer), strict=True)), optimizer

    def load(model, name, group=None):
        state, optimizer = state_of(model)
        dcp.load(state, checkpoint_id=FOLDER / name, process_group=group)
        set_state_dict(model, optimizer, model_state_dict=state["m"], optim_state_dict=state["o"])

    first, last = DDP(fresh()), DDP(fresh())
    train(first)
    dcp.save(state_of(first)[0], checkpoint_id=FOLDER / "all")
    if RANK < 2:
        load(pair := fresh(PAIR), "all", PAIR)
        assert_close(contents(pair), contents(first.module), rtol=0, atol=0)
        dcp.save(state_of(pair)[0], checkpoint_id=FOLDER / "pair", process_group=PAIR)
    dist.barrier()
    load(last, "pair")
    train(first)
    train(last)
    assert_close(contents(last.module), contents(first.module), rtol=0, atol=0)


# Lifetime


@pytest.mark.parametrize("duplicate", [copy.deepcopy, pickle.dumps])
def test_a_copy_is_refused(duplicate):
    with pytest.raises(TypeError, match=r"cannot be copied or pickled.*state_dict"):
        duplicate(fresh())


def test_a_table_is_freed_by_close_or_once_all_ranks_have_dropped_it():
    dropped, kept = Embedding("dropped", DIM), Embedding("kept", DIM)
    with dropped.table() as freed, kept.table() as alive:
        del dropped
    kept = kept if RANK == 0 else None
    gc.collect()
    closed = Embedding("closed", DIM)
    closed.close()
    closed.close()
    for call in (freed.counters, lambda: closed(ALL)):
        with pytest.raises(gw.StateError, match="closed"):
            call()
    assert alive.counters()["rows"] == 0
    assert kept is None or rows_of(kept).any()


def test_the_rows_of_a_rank_that_has_stopped_waiting_at_its_exit_are_missed(monkeypatch):
    if RANK > 0:
        embedding = Embedding("words", DIM, process_group=OTHER_PAIR)
        if RANK == 2:
            monkeypatch.setattr("gradweave._embedding.server._LINGER_SECONDS", 0)
            embedding._gradient.server._linger()
        dist.barrier(OTHER_PAIR)
        with pytest.raises(gw.StateError, match=r"rank 1 has exited.*barrier"):
            embedding(ALL)
