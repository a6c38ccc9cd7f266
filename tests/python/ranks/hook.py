"""The hook's own calls: its state, its names, its timeout and its end."""

import copy
import gc
import os
import time
import weakref
from datetime import timedelta
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import allreduce_hook
from torch.nn.parallel import DistributedDataParallel as DDP
from twins import (
    DEVICE,
    FOLDER,
    IS_RECENT,
    ON_GPU,
    RANK,
    RANKS,
    Branches,
    Ledger,
    _process_group,  # noqa: F401
    assert_equal,
    assert_near,
    assert_same_on_all_ranks,
    batch,
    by_file,
    by_own_dicts,
    by_rank_0s_dict,
    convolution,
    either_path,
    gradients,
    grads_of,
    perceptron,
    recent,
    twins,
)

import gradweave as gw


def run(model, steps, *rest):
    return [gradients(model, batch(step, 8, 300), *rest) for step in steps]


def residuals(hook, model):
    named = model.module.named_parameters()
    return {name: hook.residual(name) for name, p in named if p.requires_grad}


# Residuals and stale steps


@pytest.mark.parametrize(("module", "shape"), [(Branches, (8, 300)), (convolution, (2, 3, 8, 8))])
def test_residuals_survive_the_rebuilding_of_buckets(module, shape):
    plain, hooked, hook = twins(module(), "codec=1bit")
    ledger = Ledger()
    for step in range(3):
        ledger.add(gradients(plain, batch(step, *shape)), gradients(hooked, batch(step, *shape)))
        ledger.check(hook)
    assert hooked._has_rebuilt_buckets


def test_stale_gradients_come_a_step_late_and_drain():
    plain, hooked, hook = twins(Branches(), "staleness=1")
    exact, late = run(plain, range(3)), run(hooked, range(3))
    assert_near(late[1:], exact[:2])
    assert hook.drain()
    assert_near(grads_of(hooked), exact[2])
    assert not hook.drain()


def test_a_stale_rank_runs_ahead():
    _, model, _ = twins(Branches(), "staleness=3")
    run(model, range(2))  # DDP's rebuilding of its buckets waits for all ranks
    if RANK == 0:
        run(model, range(3))
    dist.barrier()
    if RANK > 0:
        run(model, range(3))
    assert run(model, [0])[0]["heads.0.bias"].any()


# Checkpoints


def by_distributed_checkpoint(old, new):
    from torch.distributed import checkpoint

    checkpoint.save({"hook": old}, checkpoint_id=FOLDER / "distributed")
    checkpoint.load({"hook": new}, checkpoint_id=FOLDER / "distributed")


WITH_OWN_STATE = [
    "codec=1bit",
    "codec=4bit staleness=2 algo=ring",
    "codec=topk momentum=0.5",
    "momentum=0.5",
]
WITH_DISPOSABLE_STATE = ["codec=drive", "codec=drive staleness=1"]
WITHOUT = ["", "codec=drive feedback=off staleness=1", "codec=bf16", "codec=1bit warmup=4"]
ALL_KINDS = WITH_OWN_STATE + WITH_DISPOSABLE_STATE + WITHOUT


@pytest.mark.parametrize(
    ("resume", "options"),
    [(how, options) for how in (by_file, by_own_dicts) for options in ALL_KINDS]
    + [(by_rank_0s_dict, options) for options in WITHOUT]
    + [
        pytest.param(by_distributed_checkpoint, options, marks=recent)
        for options in ("codec=1bit staleness=1", "codec=drive staleness=1", "codec=1bit warmup=2")
    ],
)
def test_a_new_model_resumes_bit_for_bit(resume, options):
    second, first, hook = twins(Branches(), options)
    run(first, range(3))
    resume(hook, gw.torch.attach(second, options))
    assert_equal(run(second, range(3, 6)), run(first, range(3, 6)))


@pytest.mark.parametrize("options", WITH_DISPOSABLE_STATE)
def test_another_ranks_state_serves_if_it_owes_nothing(options):
    second, first, hook = twins(Branches(), options)
    run(first, range(3))
    by_rank_0s_dict(hook, new := gw.torch.attach(second, options))
    (got,), (wanted,) = run(second, [3]), run(first, [3])
    assert_same_on_all_ranks(got)
    assert new.counters()["steps"] == 4
    if "staleness" in options:
        assert_equal(got, wanted)


@recent
@pytest.mark.parametrize("key", ["any rank", "rank 0"])
@pytest.mark.parametrize("options", ["codec=bf16", "staleness=1 lag=bounded"])
def test_distributed_checkpoint_takes_another_ranks_key(key, options):
    """As after a change of the number of ranks, or of what the options keep."""
    from torch.distributed import checkpoint

    _, model, old = twins(nn.Linear(300, 2), "codec=bf16")
    run(model, range(3))
    (state,), path = old.state_dict().values(), FOLDER / f"{key} {options}"
    checkpoint.save({"hook": {key: state}}, checkpoint_id=path)
    checkpoint.load({"hook": (new := twins(nn.Linear(300, 2), options)[2])}, checkpoint_id=path)
    assert new.counters()["steps"] == 3


@pytest.mark.parametrize("options", WITH_OWN_STATE)
def test_another_ranks_residuals_are_refused(options):
    twin, model, hook = twins(Branches(), options)
    gw.torch.attach(twin, options)
    run(twin, range(3)), run(model, range(3))
    with pytest.raises(gw.MismatchError, match="give each rank its own state, or use save"):
        by_rank_0s_dict(hook, hook)
    assert_equal(run(model, range(3, 6)), run(twin, range(3, 6)))


def test_a_dict_rewinds_and_taking_it_changes_nothing():
    _, model, hook = twins(Branches(), "codec=1bit staleness=1", find_unused_parameters=True)
    run(model, range(2)), run(model, range(2), (0,))
    state = hook.state_dict()
    assert state[f"rank {RANK}"][1].keys() == {"heads.1.weight", "heads.1.bias"}
    first = run(model, range(3))
    for _ in range(2):
        hook.load_state_dict(state)
        assert_equal(run(model, range(3)), first)


@pytest.mark.parametrize("resume", [by_file, by_own_dicts])
@pytest.mark.parametrize("options", ["", "codec=4bit algo=tree bucket=1kB", "codec=topk"])
def test_other_options_keep_what_is_owed(resume, options):
    second, first, hook = twins(Branches(), "codec=1bit", find_unused_parameters=True)
    run(first, range(2)), run(first, range(2), (0,))
    owed = residuals(hook, first)
    resume(hook, new := gw.torch.attach(second, options))
    assert_near(residuals(new, second), owed)
    run(second, [0], (0,))
    assert_near({0: new.residual("heads.1.weight")}, {0: owed["heads.1.weight"]})


@pytest.mark.parametrize("resume", [by_file, by_own_dicts])
def test_another_memory_format_is_refused_if_it_has_state(resume):
    def hooks(options):
        _, model, old = twins(convolution(), options)
        gradients(model, batch(0, 2, 3, 8, 8))
        return old, twins(convolution().to(memory_format=torch.contiguous_format), options)[2]

    resume(*hooks("codec=drive"))
    with pytest.raises(gw.MismatchError, match="such as channels_last"):
        resume(*hooks("codec=1bit"))


@recent
@pytest.mark.parametrize("resume", [by_file, by_own_dicts])
def test_a_drain_after_a_load_has_the_saved_scale(resume):
    second, first, hook = twins(Branches(), "staleness=1")
    torch.amp.GradScaler(DEVICE, 1024).scale(first(batch(0, 8, 300)).mean()).backward()
    resume(hook, new := gw.torch.attach(second, "staleness=1"))
    assert hook.drain()
    assert new.drain()
    assert_equal(grads_of(second), grads_of(first))


def test_inference_mode_leaves_no_trace():
    plain, model = (DDP(m) for m in map(copy.deepcopy, [Branches()] * 2))
    with torch.inference_mode():
        hook = gw.torch.attach(model, "staleness=1")
    exact, _ = run(plain, [0]), run(model, [0])
    with torch.inference_mode():
        hook.load_state_dict(hook.state_dict())
        hook.drain()
    assert_near(gradients(model, batch(1, 8, 300), keep=True), exact[0])


def test_a_dict_from_one_rank_serves_many():
    alone = [dist.new_group([rank]) for rank in range(RANKS)][RANK]
    _, model, hook = twins(Branches(), "codec=drive", process_group=alone)
    run(model, range(3))
    by_rank_0s_dict(hook, new := twins(Branches(), "codec=drive")[2])
    assert new.counters()["steps"] == 3


@pytest.mark.parametrize(
    ("spoil", "says"),
    [
        (lambda state, _: {"weight": torch.ones(1)}, "not one that Hook.state_dict"),
        (lambda state, _: {0: (state["rank 1"][0][:-4], {})}, "truncated"),
        (lambda state, _: {0: (state["rank 1"][0].roll(1), {})}, "safetensors|truncated"),
        (lambda state, _: {0: (state["rank 1"][0], {"heads.0.bias": torch.ones(7)})}, "shape"),
        (lambda _, earlier: earlier, "the step of the state"),
    ],
)
def test_a_bad_dict_on_one_rank_is_an_error_on_all(spoil, says):
    _, model, hook = twins(Branches(), "codec=1bit")
    earlier = hook.state_dict()
    run(model, range(2))
    state, owed = hook.state_dict(), residuals(hook, model)
    with pytest.raises(ValueError, match=says if RANK == 1 else f"{says}|rank 1"):
        hook.load_state_dict(spoil(state, earlier) if RANK == 1 else state)
    assert_equal(residuals(hook, model), owed)


# Names


def wrapped(module):
    module = nn.Sequential(checkpoint_wrapper(module[0]), *module[1:])
    return torch.compile(module, backend="eager")


@recent
@pytest.mark.parametrize("resume", [by_file, by_own_dicts])
def test_wrappers_do_not_change_names(resume):
    module, overrides = perceptron(300, 9, 9), {"0.weight": "codec=none"}
    first, second = DDP(wrapped(copy.deepcopy(module))), DDP(module)
    old, new = (gw.torch.attach(m, "codec=1bit", overrides=overrides) for m in (first, second))
    run(first, range(2))
    resume(old, new)
    assert not old.residual("0.weight").any()
    assert new.residual("2.weight").any()
    assert_equal(new.residual("2.weight"), old.residual("_orig_mod.2.weight"))


def test_a_parameter_answers_to_all_its_names():
    overrides = {"module.trunk.4.weight": "codec=none"}
    model = DDP(Branches())
    hook = gw.torch.attach(model, "codec=1bit", overrides=overrides)
    run(model, [0])
    assert not hook.residual("trunk.2.weight").any()
    assert_equal(hook.residual("module.heads.0.bias"), hook.residual("heads.0.bias"))


def test_shapes_are_filled_in_in_the_order_of_memory():
    """Ranks compare their options, and only rank 0 leaves them out."""
    module = convolution()
    module.turned = nn.Parameter(torch.ones(5, 7).T)
    shapes = {"0.weight": "8x27", "0.bias": "none", "turned": "5x7"}
    if IS_RECENT:
        module.waves = nn.Parameter(torch.ones(3, 4, dtype=torch.complex64))
        shapes["waves"] = "3x8"
    overrides = {name: f"shape={shape}" for name, shape in shapes.items() if RANK > 0}
    gw.torch.attach(DDP(module), "codec=drive", overrides=overrides)
    with pytest.raises(gw.MismatchError, match="rank 0 has 5x7, rank 1 has 7x5"):
        gw.torch.attach(DDP(module), overrides={"turned": "shape=7x5" * (RANK > 0)})


def test_the_first_releases_checkpoint_of_a_compiled_and_scaled_run():
    """Saved by two ranks of torch.compile(Linear(6, 2)) at a scale of 1024, without scaler=."""

    class Scaler:
        def get_scale(self):
            return 1024.0

    plain, model, hook = twins(nn.Linear(6, 2), "codec=1bit", Scaler())
    hook.load(Path(__file__).parent / "compiled_version1.safetensors")
    owed = residuals(hook, model)
    assert owed["weight"].abs().max() > 10
    exact, coded = (gradients(m, batch(0, 4, 6), scale=1024) for m in (plain, model))
    now = residuals(hook, model)
    assert_near({n: coded[n] + now[n] for n in owed}, {n: exact[n] + owed[n] for n in owed})


def test_the_environment_is_as_under_torchrun():
    place = {"RANK": RANK, "LOCAL_RANK": RANK, "GROUP_RANK": 0, "GROUP_WORLD_SIZE": 1}
    place |= {"WORLD_SIZE": RANKS, "LOCAL_WORLD_SIZE": RANKS}
    assert {name: int(os.environ[name]) for name in place} == place
    store = dist.TCPStore(os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"]))
    store.set(f"rank {RANK}", "")
    store.wait([f"rank {rank}" for rank in range(RANKS)])


# Timeouts


def late_step(model, seconds):
    loss = model(batch(0, 4, 6)).sum()
    time.sleep(seconds * (RANK == 1))
    loss.backward()


@pytest.mark.skipif(RANKS > 2 or ON_GPU, reason="it waits for ten seconds; once suffices")
@either_path
def test_the_groups_timeout_ends_the_wait_and_the_job_can_go_on(options):
    dist.destroy_process_group()
    gw.torch.init_process_group(timeout=timedelta(seconds=3))
    _, model, hook = twins(nn.Linear(6, 2), options)
    with pytest.raises(RuntimeError, match="timed out after 3 s"):
        late_step(model, 4.5)
    hook.close()

    dist.destroy_process_group()
    gw.torch.init_process_group()
    plain, model, _ = twins(nn.Linear(6, 2), "")
    assert_near(*(gradients(m, batch(0, 4, 6)) for m in (model, plain)))


def test_a_long_timeout_of_the_group_is_taken_too():
    group = dist.new_group(timeout=timedelta(hours=1))
    assert twins(nn.Linear(6, 2), process_group=group)[2]._sync.timeout == "timeout=3600.0"


def test_the_options_timeout_comes_first():
    group = dist.new_group(timeout=timedelta(hours=1))
    _, model, _ = twins(nn.Linear(6, 2), "timeout=1.5s", process_group=group)
    with pytest.raises(RuntimeError, match=r"timed out after 1\.5 s"):
        late_step(model, 3)


@recent
def test_the_groups_timeout_may_change():
    group = dist.new_group()
    _, model, _ = twins(nn.Linear(6, 2), process_group=group)
    group.set_timeout(timedelta(seconds=1))
    with pytest.raises(RuntimeError, match="timed out after 1 s"):
        late_step(model, 2.5)


# The end of a hook


def fail(_):
    raise ZeroDivisionError


@pytest.mark.parametrize("options", ["", "codec=1bit", "codec=drive staleness=2"])
@pytest.mark.parametrize("layers", [(2, 2), (0, 2), (0, 6)])
def test_close_succeeds_wherever_the_pass_was_cut_short(options, layers):
    _, model, hook = twins(perceptron(300, 300, 300, 300, 300), options)
    run(model, range(3))
    model.module[layers[RANK > 0]].bias.register_hook(fail)
    with pytest.raises(ZeroDivisionError):
        run(model, [3])
    hook.close()
    hook.close()
    assert gw.allreduce("after a close", torch.ones(1)).item() == RANKS


def test_close_succeeds_with_steps_undelivered():
    _, model, hook = twins(Branches(), "staleness=2")
    run(model, range(3))
    hook.close()
    with pytest.raises(RuntimeError, match="the sync is closed"):
        run(model, [3])


def test_close_on_one_rank_is_an_error_in_the_others_pass():
    _, model, hook = twins(nn.Linear(6, 2), process_group=dist.new_group())
    if RANK > 0:
        with pytest.raises(RuntimeError, match="rank 0"):
            late_step(model, 0)
    hook.close()


def test_dropped_models_are_freed():
    counts, kept = [], twins(Branches(), "codec=1bit")
    for _ in range(4):
        _, model, _ = twins(Branches(), "codec=1bit")
        run(model, range(2))
        weight = weakref.ref(model.module.heads[0].weight)
        model = _ = None
        gc.collect()
        assert weight() is None
        counts.append(gw.world().counters()["plan_bytes"])
    assert counts[1] == counts[-1]
    assert run(kept[1], [0])[0]["heads.0.bias"].any()


# Mistakes


def test_attach_reports_mistakes():
    model = DDP(nn.Linear(2, 2))
    with pytest.raises((TypeError, gw.ArgumentError), match="not a Distr" if RANK else "rank 1"):
        gw.torch.attach(model.module if RANK else model)
    with pytest.raises(TypeError if RANK else gw.ArgumentError):
        gw.torch.attach(model, None if RANK else "")
    with pytest.raises(gw.OptionError, match="codec=3bit"):
        gw.torch.attach(model, "codec=3bit")
    with pytest.raises(ValueError, match="whole gradients"):
        gw.torch.attach(model, "scatter=on")
    with pytest.raises(ValueError, match="wieght"):
        gw.torch.attach(model, overrides={"wieght": "codec=none"})

    hook = gw.torch.attach(model, "codec=1bit audit=on")
    gradients(model, torch.ones(2))
    assert hook.audit("weight").input > 0
    with pytest.raises(KeyError if RANK else gw.ArgumentError):
        hook.residual("wieght" if RANK else "weight")


def test_a_second_hook_is_refused_on_all_ranks():
    model = DDP(nn.Linear(2, 2))
    if RANK == 0:
        model.register_comm_hook(None, allreduce_hook)
    with pytest.raises(gw.ArgumentError if RANK else RuntimeError, match=r"rank 0|takes only one"):
        gw.torch.attach(model)
    with pytest.raises(RuntimeError, match="takes only one"):
        gw.torch.attach(twins(nn.Linear(2, 2))[1])


@recent
def test_an_optimizer_in_the_backward_pass_is_refused():
    from torch.distributed.optim import _apply_optimizer_in_backward

    module = nn.Linear(2, 2)
    _apply_optimizer_in_backward(torch.optim.SGD, module.parameters(), {"lr": 1})
    with pytest.raises(ValueError, match=r"call optimizer\.step"):
        gw.torch.attach(DDP(module))


def test_an_engine_of_other_ranks_is_refused():
    from mpi4py import MPI

    with gw.Engine(MPI.COMM_SELF) as alone, pytest.raises(gw.MismatchError, match="engine has 1"):
        gw.torch.attach(DDP(nn.Linear(2, 2)), engine=alone)
    if RANKS == 3:
        groups = [dist.new_group(ranks) for ranks in ([0, 1], [0, 2])]
        models = [DDP(nn.Linear(2, 2), process_group=g) for g in groups if dist.get_rank(g) >= 0]
        with gw.Engine(MPI.COMM_WORLD.Split(RANK == 1)) as engine:
            if RANK != 1:
                with pytest.raises(gw.MismatchError, match=r"has the ranks \[0, 2\]"):
                    gw.torch.attach(models[0], engine=engine)
