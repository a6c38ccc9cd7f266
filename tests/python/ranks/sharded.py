"""A fully_shard model under the hook, beside the same under FSDP's own exchange. For 4 ranks."""

import functools
import gc
import os
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch import nn
from torch.distributed._composable.replicate_with_fsdp import replicate
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.fsdp import (
    CPUOffloadPolicy,
    FullyShardedDataParallel,
    MixedPrecisionPolicy,
    fully_shard,
)
from torch.distributed.tensor import Shard
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.testing import assert_close

import gradweave as gw
import gradweave.torch
from gradweave._ddp import groups

FOLDER = Path(os.environ["FOLDER"])
# It passes f32 unchanged, so the hook does all that it does for a codec and must still equal FSDP.
LOSSLESS = "codec=32bit"
MESHES = {
    "sharded": [0, 1, 2, 3],
    "hybrid": [[0, 1], [2, 3]],
    "replicated": [[0], [1], [2], [3]],
    "one replica": [[0, 1, 2, 3]],
    "three": [0, 1, 2],
}
ENGINES = {}
either_mesh = pytest.mark.parametrize("mesh", ["sharded", "hybrid"])


@pytest.fixture(scope="module", autouse=True)
def _process_group():
    dist.init_process_group("gloo")
    yield
    dist.destroy_process_group()


@pytest.fixture(autouse=True)
def _shared_engines(request, monkeypatch):
    """Making a subgroup's engine takes longer than most tests, so only test_meshes does it anew."""

    def engine_for(group, *more, **settings):
        if group not in ENGINES:
            ENGINES[group], _ = plain(group, *more, **settings)
        return ENGINES[group], False

    plain = groups.engine_for
    if not request.node.originalname.startswith("test_meshes"):
        monkeypatch.setattr(groups, "engine_for", engine_for)


@functools.cache
def mesh_of(name):
    ranks = torch.tensor(MESHES[name])
    return DeviceMesh("cpu", ranks, mesh_dim_names=("outer", "inner")[: ranks.ndim])


class Block(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.up, self.down = nn.Linear(width, width + 6), nn.Linear(width + 6, width)
        self.gate = nn.Parameter(torch.randn(1, width))  # so most shards are empty
        self.optional = nn.Linear(width, width)

    def forward(self, h, whole=True):
        h = h + self.down(self.up(self.norm(h)).tanh()) * self.gate
        return h + self.optional(h) if whole else h


class Network(nn.Module):
    """Has tied weights, a frozen parameter, and sizes that the ranks do not divide."""

    def __init__(self, width=8):
        super().__init__()
        torch.manual_seed(0)
        self.tokens, self.head = nn.Embedding(41, width), nn.Linear(width, 41)
        self.head.weight = self.tokens.weight
        self.blocks = nn.ModuleList([Block(width), Block(width)])
        self.blocks[0].up.bias.requires_grad = False

    def forward(self, step, whole=True, order=(0, 1)):
        generator = torch.Generator().manual_seed(4 * step + self.replica)
        tokens = torch.randint(30, (2, 12), generator=generator)
        h = self.tokens(tokens[0])
        for index in order:
            h = self.blocks[index](h, whole)
        return nn.functional.cross_entropy(self.head(h).float(), tokens[1])


def sharded(mesh, prepare=None, width=8, shard=fully_shard, **settings):
    model = Network(width)
    model.replica = dist.get_rank()
    if prepare is not None:
        prepare(model)
    for module in (*model.blocks, model):
        shard(module, mesh=mesh_of(mesh) if isinstance(mesh, str) else mesh, **settings)
    return model


def units(model):
    return [model, *model.blocks]


def local(tensors):
    return [None if tensor is None else tensor.to_local().detach().clone() for tensor in tensors]


def gradients(model):
    return local(parameter.grad for parameter in model.parameters())


def train(model, steps=(0,), backward=lambda model, step: model(step).backward()):
    """Returns each step's gradients, and the weights. SGD has no state that a resume would need."""
    optimizer, seen = torch.optim.SGD(model.parameters(), 0.05), []
    for step in steps:
        optimizer.zero_grad()
        backward(model, step)
        seen.append(gradients(model))
        optimizer.step()
    return [*seen, local(model.parameters())]


def compare(make, program=train, options=LOSSLESS, **tolerance):
    expected, model = program(make()), make()
    hook = gw.torch.attach(model, options)
    assert_close(program(model), expected, **tolerance)
    assert hook.counters()["bytes_sent"] > 0
    hook.close()


def passes(backward, steps=3):
    return functools.partial(train, steps=range(steps), backward=backward)


def assert_equal(actual, expected):
    assert_close(actual, expected, rtol=0, atol=0)


# Without a loss, the hook gives FSDP's own gradients


@pytest.mark.parametrize("mesh", MESHES)
def test_meshes(mesh):
    if mesh_of(mesh).get_coordinate() is not None:
        compare(lambda: sharded(mesh), functools.partial(train, steps=range(2)), "")


def test_resharding_to_fewer_ranks():
    compare(lambda: sharded("sharded", reshard_after_forward=2))


def test_replicate():
    compare(lambda: sharded("sharded", shard=replicate))


@pytest.mark.parametrize("mesh", ["three", "hybrid"])
def test_divide_factor(mesh):
    def make():
        model = sharded(mesh)
        for unit in units(model):
            unit.set_gradient_divide_factor(7)
            unit.set_force_sum_reduction_for_comms(True)  # Gloo has no sum with a factor
        return model

    if mesh_of(mesh).get_coordinate() is not None:
        compare(make)


@either_mesh
@pytest.mark.parametrize("reduced", [torch.float32, torch.bfloat16, torch.float16])
def test_mixed_precision(mesh, reduced):
    policy = MixedPrecisionPolicy(torch.bfloat16, reduced)
    rounding = 4 * torch.finfo(reduced).eps
    compare(lambda: sharded(mesh, mp_policy=policy), options="", atol=rounding, rtol=rounding)


@either_mesh
def test_accumulation(mesh):
    def backward(model, step):
        pause = [model.set_requires_gradient_sync, model.set_requires_all_reduce][step]
        for number in range(3):
            pause(number != 1 - step)
            model.set_is_last_backward(number == 2 or step == 0)
            model(3 * step + number, whole=number == 1).backward()

    compare(lambda: sharded(mesh), passes(backward, 2))


def test_manual_finalization():
    def backward(model, step):
        model.set_manual_backward_finalization(True)
        model(step).backward()
        model.finalize_backward()

    compare(lambda: sharded("hybrid"), passes(backward, 1))


@either_mesh
def test_unused_and_repeated_units(mesh):
    def backward(model, step):
        model(step, whole=step == 1, order=[(0, 1, 0), (1,), (1, 0)][step]).backward()

    compare(lambda: sharded(mesh), passes(backward))


@either_mesh
def test_ranks_use_different_parameters(mesh):
    def backward(model, step):
        model(step, whole=dist.get_rank() < 2).backward()

    plain, model = sharded(mesh), sharded(mesh)
    plain.set_reduce_scatter_unused_params(True)
    hook = gw.torch.attach(model)
    assert_close(train(model, backward=backward), train(plain, backward=backward))
    hook.close()


@either_mesh
def test_freezing_and_thawing(mesh):
    def backward(model, step):
        model.blocks[0].up.bias.requires_grad = step > 0
        model.blocks[1].requires_grad_(step == 1)
        model(step).backward()

    compare(lambda: sharded(mesh, lambda m: m.blocks[1].requires_grad_(False)), passes(backward))


@either_mesh
def test_other_dimensions_and_offload(mesh):
    settings = {
        "shard_placement_fn": lambda parameter: Shard(parameter.ndim - 1),
        "offload_policy": CPUOffloadPolicy(pin_memory=False),
    }
    compare(lambda: sharded(mesh, width=5, **settings))


def test_checkpointed_and_compiled_blocks():
    def prepare(model):
        model.blocks[0] = checkpoint_wrapper(model.blocks[0])
        model.blocks[1] = torch.compile(model.blocks[1], backend="eager")

    compare(lambda: sharded("hybrid", prepare))
    model = sharded("hybrid", prepare)
    overrides = {"blocks.0.up.weight": "codec=none", "blocks.1._orig_mod.gate": "codec=none"}
    gw.torch.attach(model, "codec=drive", overrides=overrides).close()


def test_clipping_and_hooks():
    def backward(model, step):
        if step == 0:
            model.blocks[0].set_all_reduce_hook(lambda flat: flat.mul_(3))
            model.blocks[1].gate.register_post_accumulate_grad_hook(lambda p: p.grad.neg_())
        model(step).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 0.1)

    compare(lambda: sharded("sharded"), passes(backward, 1))


def with_tensor_parallelism():
    def prepare(model):
        model.replica //= 2
        for block in model.blocks:
            plan = {"up": ColwiseParallel(), "down": RowwiseParallel()}
            parallelize_module(block, mesh_of("hybrid")["inner"], plan)

    return sharded(mesh_of("hybrid")["outer"], prepare, width=40)


def test_tensor_parallelism():
    compare(with_tensor_parallelism)
    model = with_tensor_parallelism()
    hook = gw.torch.attach(model, "codec=topk")
    train(model)
    for copied in model.tokens.weight, model.blocks[0].down.bias:
        copies = [torch.empty_like(copied.to_local()) for _ in range(2)]
        dist.all_gather(copies, copied.to_local().detach(), mesh_of("hybrid").get_group("inner"))
        assert_equal(*copies)
    hook.save(FOLDER / "parallel")
    other = gw.torch.attach(sharded("hybrid", width=40), "codec=topk")
    other.load(FOLDER / "parallel")
    other.save(FOLDER / "parallel")
    owed = hook.residual("blocks.0.up.weight")
    hook.load(FOLDER / "parallel")
    assert owed.any()
    assert_close([each.residual("blocks.0.up.weight") for each in (hook, other)], [owed, owed])
    hook.close()
    other.close()


def test_staging_as_for_a_gpu_out_of_reach(monkeypatch):
    monkeypatch.setattr("gradweave._fsdp.sync.staged", lambda values, _: values.clone())
    compare(lambda: sharded("hybrid"))


def test_a_pass_that_fails_and_a_hook_that_is_closed():
    def fail(_):
        raise ZeroDivisionError

    def fail_at_output(_module, _inputs, output):
        output.register_hook(fail)

    plain, model = sharded("hybrid"), sharded("hybrid")
    hook = gw.torch.attach(model, LOSSLESS)
    with model.blocks[0].norm.register_forward_hook(fail_at_output):
        loss = model(9)
    with pytest.raises(ZeroDivisionError):
        loss.backward()
    model.reset_iter_state()
    assert_close(train(model), train(plain))
    hook.close()
    assert_close(train(model), train(plain))
    with pytest.raises(gw.StateError, match="closed"):
        hook.counters()


# With a codec


WATCHED = "tokens.weight", "blocks.0.up.weight", "blocks.0.up.bias", "blocks.0.optional.weight"


def step_without_update(model, step, scale=1, names=WATCHED, **arguments):
    """Returns some of the gradients, whole and unscaled."""
    model.zero_grad()
    (model(step, **arguments) * scale).backward()
    found = {name: model.get_parameter(name).grad for name in names}
    return {name: each.full_tensor() / scale for name, each in found.items() if each is not None}


@either_mesh
def test_drive_knows_the_rows_and_the_overrides(mesh):
    def untie(model):
        model.head.weight = nn.Parameter(model.head.weight.detach().clone())

    model = sharded(mesh, untie, width=128)
    names = "tokens.weight", "head.weight", "blocks.1.up.weight"
    exact = step_without_update(sharded(mesh, untie, width=128), 0, names=names)
    hook = gw.torch.attach(model, "codec=drive bits=2", overrides={"head.weight": "codec=none"})
    coded = step_without_update(model, 0, names=names)

    assert_equal(coded["tokens.weight"].any(1), exact["tokens.weight"].any(1))
    assert_close(coded["head.weight"], exact["head.weight"])
    name = "blocks.1.up.weight"
    assert 0.05 < (coded[name] - exact[name]).norm() / exact[name].norm() < 0.5
    counters = hook.counters()
    assert counters["steps"] == 1
    assert counters["bytes_sent"] < counters["raw_bytes"] / 6
    hook.close()


class Scale:
    value = 1

    def get_scale(self):
        return self.value


def test_no_gradient_is_lost():
    """Not to an unused parameter, a new loss scale, a thaw, another mesh or another codec."""
    plain, scale, lacking = sharded("sharded", width=32), Scale(), dict.fromkeys(WATCHED, 0)
    plain.requires_grad_()
    true = [step_without_update(plain, 0, whole=whole) for whole in (False, True)]
    runs = [("sharded", "topk"), ("hybrid", "1bit"), ("hybrid", "drive"), ("one replica", "none")]
    for run, (mesh, codec) in enumerate(runs):
        model = sharded(mesh, width=32)
        exact = {name: "codec=none" for name in WATCHED if codec == "drive"}
        hook = gw.torch.attach(model, f"codec={codec}", scaler=scale, overrides=exact)
        if run > 0:
            hook.load(FOLDER / "owed")
            assert hook.counters()["steps"] == 2 * run
        for step in range(2):
            scale.value = 2 ** (run + step)
            whole = (step == 0) == (run < 2) and run != 2
            model.blocks[0].up.bias.requires_grad = step > 0
            for name, own in step_without_update(model, 0, scale.value, whole=whole).items():
                lacking[name] += true[whole][name] - own
        for name in WATCHED:
            assert_close(hook.residual(name) / scale.value, lacking[name], atol=1e-4, rtol=0)
        assert (lacking["blocks.0.optional.weight"].abs().max() > 1e-3) == (run < 3)
        if run < 3:
            hook.save(FOLDER / "owed")
        hook.close()
    assert max(each.abs().max() for each in lacking.values()) < 1e-4


@pytest.mark.parametrize(
    ("mesh", "codec"), [("sharded", "4bit"), ("hybrid", "4bit"), ("sharded", "drive")]
)
def test_a_scaler_skips_an_overflow_in_one_shard(mesh, codec):
    def spoil(_module, _inputs):
        def first_value(gradient):
            return gradient.index_fill(0, torch.tensor(0), torch.inf if spoils else 0)

        handles.append(model.blocks[1].up.bias.register_hook(first_value))

    model, handles, scaler = sharded(mesh, width=32), [], torch.amp.GradScaler("cpu", 1024)
    hook, optimizer = gw.torch.attach(model, f"codec={codec}"), torch.optim.SGD(model.parameters())
    model.blocks[1].register_forward_pre_hook(spoil)
    states = []
    for step in range(3):
        spoils = step == 1 and dist.get_rank() == 3
        optimizer.zero_grad()
        scaler.scale(model(step)).backward()
        scale = scaler.get_scale()
        scaler.step(optimizer)
        scaler.update()
        states.append([hook.residual("tokens.weight") / scale, *local(model.parameters())])

    assert_equal(states[1], states[0])
    assert scaler.get_scale() == 512
    assert all(each.isfinite().all() for each in states[2])
    assert not torch.equal(states[2][1], states[1][1])
    assert states[2][0].any() == (codec == "4bit")
    assert states[2][0].norm() <= 3 * states[0][0].norm()
    hook.close()


# Checkpoints


def by_state_dict(model, hook, resumed, new_hook):
    torch.save(hook.state_dict(), FOLDER / f"state{dist.get_rank()}")
    resumed.load_state_dict(model.state_dict())
    new_hook.load_state_dict(torch.load(FOLDER / f"state{dist.get_rank()}"))


def by_file(model, hook, resumed, new_hook):
    hook.save(FOLDER / "hook")
    resumed.load_state_dict(model.state_dict())
    new_hook.load(FOLDER / "hook")


def by_distributed_checkpoint(model, hook, resumed, new_hook):
    dcp.save({"model": model, "hook": hook}, checkpoint_id=FOLDER / "dcp")
    dcp.load({"model": resumed, "hook": new_hook}, checkpoint_id=FOLDER / "dcp")


def without_the_hook(model, _hook, resumed, _new_hook):
    resumed.load_state_dict(model.state_dict())


@pytest.mark.parametrize(
    ("mesh", "codec", "ways"),
    [
        ("sharded", "drive", [by_file, without_the_hook]),
        ("hybrid", "drive", [by_distributed_checkpoint, by_file]),
        ("sharded", "4bit", [by_state_dict]),
    ],
)
def test_a_run_resumes_bit_for_bit(mesh, codec, ways):
    def backward(model, step):
        model.blocks[0].up.bias.requires_grad = step > 0
        model(step, whole=step % 2 == 0).backward()

    model = sharded(mesh, width=32)
    hook, runs = gw.torch.attach(model, f"codec={codec}"), {}
    train(model, range(2), backward)
    for resume in ways:
        resumed = sharded(mesh, width=32)
        new_hook = gw.torch.attach(resumed, f"codec={codec}")
        resume(model, hook, resumed, new_hook)
        runs[resume] = train(resumed, [2], backward)[-1]
        new_hook.close()

    expected = train(model, [2], backward)[-1]
    for resume, weights in runs.items():
        assert all(map(torch.equal, weights, expected)) == (resume is not without_the_hook)
    hook.close()


@pytest.mark.parametrize("codec", ["drive", "4bit"])
def test_the_state_of_another_rank_or_mesh(codec):
    models = [sharded(mesh, width=32) for mesh in ("hybrid", "sharded")]
    hooks = [gw.torch.attach(model, f"codec={codec}") for model in models]
    train(models[0])
    of_rank_0 = [hooks[0].state_dict()]
    dist.broadcast_object_list(of_rank_0)
    for model, hook, state in zip(models, hooks, (*of_rank_0, hooks[0].state_dict()), strict=True):
        if codec == "drive":
            hook.load_state_dict(state)
            assert hook.counters()["steps"] == 1
        else:
            with pytest.raises(gw.MismatchError, match="use save and load"):
                hook.load_state_dict(state)
        train(model, [2])
        hook.close()


def test_a_file_from_two_of_the_ranks_suits_all_four():
    """Their mesh has two dimensions and does not begin with rank 0, as a pipeline stage's."""
    mesh, owed = DeviceMesh("cpu", [[1], [3]], mesh_dim_names=("outer", "inner")), [None]
    if mesh.get_coordinate() is not None:
        model = sharded(mesh, width=32)
        hook = gw.torch.attach(model, "codec=4bit")
        train(model)
        owed = [hook.residual("head.weight")]
        hook.save(FOLDER / "two")
        hook.load(FOLDER / "two")
        assert_equal([hook.residual("head.weight")], owed)
        hook.close()
    dist.broadcast_object_list(owed, 1)
    hook = gw.torch.attach(sharded("sharded", width=32), "codec=8bit")
    hook.load(FOLDER / "two")
    assert owed[0].any()
    assert_close([hook.residual("head.weight")], owed, atol=1e-8, rtol=1e-5)
    hook.close()


def test_a_bad_checkpoint_fails_on_all_ranks_and_changes_nothing():
    model, twin = sharded("hybrid"), sharded("hybrid")
    hook, twins_hook = (gw.torch.attach(each, "codec=4bit") for each in (model, twin))
    assert_equal(train(model), train(twin))
    hook.save(FOLDER / "good")
    if dist.get_rank() == 0:
        (FOLDER / "short").write_bytes((FOLDER / "good").read_bytes()[:-100])
    state = hook.state_dict()
    [(_, tensors)] = state.values()
    tensors["unit 2"][-1] += dist.get_rank() == 3
    other = gw.torch.attach(sharded("hybrid", lambda model: model.blocks.pop(1)))

    for call, argument, error, says in [
        (hook.save, FOLDER / "no" / "folder", gw.FileError, "No such file"),
        (hook.load, FOLDER / "none", gw.FileError, "No such file"),
        (hook.load, FOLDER / "short", gw.FormatError, "damaged"),
        (other.load, FOLDER / "good", gw.MismatchError, "has the parameter 'blocks.1"),
        (hook.load_state_dict, state, gw.FormatError, "damaged"),
        (hook.load_state_dict, {} if dist.get_rank() else state, ValueError, "not one that"),
        (hook.residual, "typo" if dist.get_rank() else "head.weight", KeyError, "typo"),
    ]:
        with pytest.raises(error, match=says):
            call(argument)
    assert_equal(train(model), train(twin))
    for each in hook, twins_hook, other:
        each.close()


# Attaching


def test_one_ranks_bad_options_fail_on_all():
    model, is_bad = sharded("hybrid"), dist.get_rank() == 3
    for options, overrides, says in [
        ("staleness=1", {}, "cannot take staleness=1"),
        ("period=30", {}, "cannot take period=30"),
        ("", {"head.bias": "momentum=0.5"}, "cannot take momentum"),
        ("codec=drivel", {}, "drivel"),
        ("", {"typo": "codec=none"}, "no parameter 'typo'"),
    ]:
        with pytest.raises(ValueError, match=says):
            gw.torch.attach(model, options * is_bad, overrides=overrides if is_bad else {})
    assert_close(train(model), train(sharded("hybrid")))


def test_models_that_it_cannot_serve():
    model = sharded("sharded")
    hook = gw.torch.attach(model)
    with pytest.raises(RuntimeError, match="has a hook already"):
        gw.torch.attach(model)
    hook.close()
    model.set_custom_reduce_scatter(Scale())
    with pytest.raises(ValueError, match="leave out set_custom_reduce_scatter"):
        gw.torch.attach(model)
    with pytest.raises(TypeError, match="FSDP1"):
        gw.torch.attach(FullyShardedDataParallel(nn.Linear(2, 2), device_id=torch.device("cpu")))


def test_a_model_on_the_meta_device():
    with torch.device("meta"):
        model = sharded("hybrid")
    hook, plain = gw.torch.attach(model), sharded("hybrid")
    model.to_empty(device="cpu").load_state_dict(plain.state_dict())
    assert_close(train(model.double()), train(plain.double()))
    hook.close()


def test_a_lone_rank():
    model = sharded(mesh_of("replicated")["inner"])
    hook = gw.torch.attach(model, "codec=drive")
    assert_close(train(model), train(sharded(mesh_of("replicated")["inner"])))
    hook.close()


def test_the_next_attach_frees_a_dropped_model():
    sync = gw.torch.attach(sharded("hybrid"))._resources.syncs[0]
    gc.collect()
    gw.torch.attach(sharded("hybrid")).close()
    assert sync._open_handle is None


def test_meshes_keep_their_order_whatever_that_of_the_world(monkeypatch):
    backwards = dist.new_group([3, 2, 1, 0], sort_ranks=False)
    with groups.engine_for(backwards, torch.device("cpu"))[0] as engine:
        model = fully_shard(
            nn.Linear(1, 4, bias=False), mesh=DeviceMesh.from_group(dist.group.WORLD, "cpu")
        )
        with pytest.raises(ValueError, match="numbers its ranks otherwise"):
            gw.torch.attach(model, engine=engine)
        monkeypatch.setattr(gw._engine, "_world", engine)
        hook = gw.torch.attach(model)
        model(torch.ones(1)).mul(torch.arange(4)).sum().backward()
        assert model.weight.grad.to_local().item() == dist.get_rank()
        hook.close()
