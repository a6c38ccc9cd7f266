/* A sync on device tensors, step by step beside one on the host. */
#include "tests/runtime/cuda/gpu.h"
#include "tests/support/values.h"

#include <gradweave/residuals.h>

#include <float.h>
#include <stdio.h>
#include <unistd.h>

/* Two share a bucket, one has its own, one is empty, one has halves, and the last takes no codec.
 */
static const size_t COUNTS[] = {300, 41, 2100, 0, 77, 90};
static const gw_dtype TYPES[] = {GW_F32, GW_F32, GW_F32, GW_F32, GW_F16, GW_F32};
static const char *const NAMES[] = {"a", "b", "c", "d", "h", "e"};

enum {
    TENSORS = LENGTH(COUNTS)
};

typedef struct model {
    gw_sync *sync;
    twin tensors[TENSORS];
} model;

static model model_open(gw_engine *engine, const char *options, bool on_gpu)
{
    model m;
    char text[200];

    snprintf(text, sizeof text, "%s, bucket=8KiB, chunk=4KiB", options);
    assert_ok(gw_sync_create(engine, text, &m.sync));
    for (size_t i = 0; i < TENSORS; i++) {
        m.tensors[i] = twin_make(TYPES[i], COUNTS[i], on_gpu);
        assert_ok(gw_sync_add(m.sync, NAMES[i], m.tensors[i].data, COUNTS[i], TYPES[i],
                              i == TENSORS - 1 ? "codec=none" : NULL, NULL));
    }
    assert_ok(gw_sync_commit(m.sync));
    return m;
}

static void model_close(const model *m)
{
    assert_ok(gw_sync_destroy(m->sync));
    for (size_t i = 0; i < TENSORS; i++)
        twin_free(m->tensors[i]);
}

/* Step 1 has uneven weights, 2 a rank without any, 3 an infinity, and 4 a new loss scale. */
static void take_step(const model *m, int step)
{
    rng r = rng_seeded((uint32_t)(100 * step + world_rank));

    if (step == 4)
        assert_ok(gw_sync_set_loss_scale(m->sync, 0.5));
    assert_ok(
        gw_sync_set_weight(m->sync, step == 1 ? world_rank + 1 : step != 2 || world_rank > 0));
    for (int i = TENSORS - 1; i >= 0; i--) {
        const twin t = m->tensors[i];
        twin_draw(t, &r);
        if (step == 3 && i == 2 && is_last_rank())
            tensor_set(t.host, 5, -INFINITY);
        if (t.pinned != NULL)
            hold(stream, 1e-3);
        twin_push(t);
        assert_ok(gw_sync_ready(m->sync, i));
    }
    assert_ok(gw_sync_wait(m->sync));
}

static void assert_alike(const model *m, const model *reference)
{
    uint64_t skipped[2];

    for (size_t i = 0; i < TENSORS; i++) {
        twin_pull(m->tensors[i]);
        assert_memory_equal(m->tensors[i].host.data, reference->tensors[i].data,
                            m->tensors[i].host.bytes);
    }
    assert_ok(gw_sync_counter(m->sync, GW_SYNC_NONFINITE_STEPS, &skipped[0]));
    assert_ok(gw_sync_counter(reference->sync, GW_SYNC_NONFINITE_STEPS, &skipped[1]));
    assert_int_equal(skipped[0], skipped[1]);
}

static void take_steps(const model *m, const model *reference, int first, int end)
{
    for (int step = first; step < end; step++) {
        take_step(m, step);
        take_step(reference, step);
        assert_alike(m, reference);
    }
}

static void finish(const model *m, const model *reference)
{
    hold(stream, A_WHILE / 3);
    assert_ok(gw_sync_drain(m->sync));
    /* This rescales the slots, from which the delivery has yet to copy. */
    assert_ok(gw_sync_set_loss_scale(m->sync, 8));
    assert_ok(gw_sync_drain(reference->sync));
    assert_alike(m, reference);
    model_close(m);
    model_close(reference);
}

static void pass_state(const model *from, const model *to)
{
    size_t bytes = 0;

    assert_ok(gw_sync_export(from->sync, NULL, 0, &bytes));
    void *image = must_allocate(bytes, 1);
    assert_ok(gw_sync_export(from->sync, image, bytes, &bytes));
    assert_ok(gw_sync_import(to->sync, image, bytes));
    free(image);
}

static void a_sync_on_gpus_gives_the_hosts_bits(void **state)
{
    static const char *const methods[] = {
        "nonfinite=skip, op=mean",
        "nonfinite=skip, op=max",
        "nonfinite=skip, codec=1bit, block=64",
        "nonfinite=skip, codec=4bit, op=mean, staleness=2",
        "nonfinite=skip, codec=drive, block=64, staleness=1",
    };

    for (size_t i = 0; i < LENGTH(methods); i++) {
        const model m = model_open(*state, methods[i], i % 3 == 0 || world_rank % 2 == 0);
        const model reference = model_open(*state, methods[i], false);
        uint64_t skipped = 0;
        take_steps(&m, &reference, 0, 7);
        assert_ok(gw_sync_counter(m.sync, GW_SYNC_NONFINITE_STEPS, &skipped));
        assert_int_equal(skipped, 1);
        finish(&m, &reference);
    }
}

/* Outside a rank's parts, what the tensors hold is undefined. */
static void parts_on_gpus_are_the_hosts(void **state)
{
    static const char *const methods[] = {"scatter=on, nonfinite=skip, op=mean",
                                          "scatter=on, nonfinite=skip, codec=drive, block=64"};

    for (size_t n = 0; n < LENGTH(methods); n++) {
        const model m = model_open(*state, methods[n], true);
        const model reference = model_open(*state, methods[n], false);
        for (int step = 0; step < 6; step++) {
            take_step(&m, step);
            take_step(&reference, step);
            for (size_t i = 0; i < TENSORS; i++) {
                const tensor t = m.tensors[i].host;
                const size_t size = TYPES[i] == GW_F16 ? 2 : 4;
                const size_t part = (t.count + (size_t)world_size - 1) / (size_t)world_size * size;
                const size_t first = part * (size_t)world_rank;
                twin_pull(m.tensors[i]);
                if (first < t.bytes)
                    assert_memory_equal((char *)t.data + first,
                                        (char *)reference.tensors[i].data + first,
                                        first + part < t.bytes ? part : t.bytes - first);
            }
            if (step == 1) {
                assert_ok(gw_sync_undo(m.sync));
                assert_ok(gw_sync_undo(reference.sync));
            }
        }
        model_close(&m);
        model_close(&reference);
    }
}

static void checkpoints_pass_between_gpus_and_hosts(void **state)
{
    static const char *const options = "nonfinite=skip, codec=2bit, staleness=1";
    const model first = model_open(*state, options, true);
    const model m = model_open(*state, options, true);
    const model reference = model_open(*state, options, false);
    const model last = model_open(*state, options, false);
    int job = getpid();
    char path[64];

    MPI_Bcast(&job, 1, MPI_INT, 0, MPI_COMM_WORLD);
    snprintf(path, sizeof path, "cuda-%d.safetensors", job);
    take_steps(&first, &reference, 0, 2);
    assert_ok(gw_sync_save(first.sync, path));
    assert_ok(gw_sync_load(last.sync, path));
    assert_ok(gw_sync_save(reference.sync, path));
    assert_ok(gw_sync_load(m.sync, path));
    if (world_rank == 0)
        unlink(path);

    take_steps(&first, &last, 2, 6);
    take_steps(&m, &reference, 2, 6);
    assert_alike(&first, &reference);
    finish(&first, &last);
    finish(&m, &reference);
}

/* In step 2 a rank has no weight, and in step 3 one has an infinity. */
static void estimates_on_gpus_are_the_hosts(void **state)
{
    static const char *const options = "staleness=2, lookahead=on, momentum=0.5, nonfinite=skip";
    const model both[] = {model_open(*state, options, true), model_open(*state, options, false)};

    for (int step = 0; step < 6; step++) {
        take_steps(&both[0], &both[1], step, step + 1);
        if (step == 2)
            pass_state(&both[1], &both[0]);
        for (int late = step > 0 ? step - 1 : 0; late <= step; late++) {
            hold(stream, 1e-3);
            assert_ok(gw_sync_in_flight(both[0].sync, (uint64_t)late));
            assert_ok(gw_sync_in_flight(both[1].sync, (uint64_t)late));
            assert_alike(&both[0], &both[1]);
        }
    }
    finish(&both[0], &both[1]);
}

static void draw_anchor(const model *m)
{
    rng r = rng_seeded((uint32_t)world_rank);

    hold(stream, 1e-3);
    for (int i = 0; i < TENSORS; i++) {
        twin_draw(m->tensors[i], &r);
        twin_push(m->tensors[i]);
    }
    assert_ok(gw_sync_set_anchor(m->sync));
}

/* Rank 0 has no weight at first, and step 3 a NaN. */
static void take_local_step(const model *m, int step)
{
    rng r = rng_seeded((uint32_t)(100 * step + world_rank));

    assert_ok(gw_sync_set_weight(m->sync, step < 2 ? world_rank : 1));
    for (int i = 0; i < TENSORS; i++) {
        const twin t = m->tensors[i];
        twin_pull(t);
        for (size_t j = 0; j < COUNTS[i]; j++)
            value_set(TYPES[i], t.host.data, j,
                      value_at(TYPES[i], t.host.data, j) + rng_uniform(&r));
        if (step == 3 && i == 2 && is_last_rank())
            tensor_set(t.host, 5, NAN);
        if (t.pinned != NULL)
            hold(stream, 1e-3);
        twin_push(t);
        assert_ok(gw_sync_ready(m->sync, i));
    }
    assert_ok(gw_sync_wait(m->sync));
}

static void local_steps_on_gpus_give_the_hosts_bits(void **state)
{
    static const char *const methods[] = {
        "exchange=weights, nonfinite=skip, period=2, staleness=2, codec=4bit",
        "exchange=weights, nonfinite=skip, period=2"};

    for (size_t i = 0; i < LENGTH(methods); i++) {
        const model both[] = {model_open(*state, methods[i], i == 0 || is_last_rank()),
                              model_open(*state, methods[i], false)};

        draw_anchor(&both[0]);
        draw_anchor(&both[1]);
        for (int step = 0; step < 9; step++) {
            for (size_t k = 0; k < 2; k++) {
                take_local_step(&both[k], step);
                if (step == 8)
                    assert_ok(gw_sync_drain(both[k].sync));
            }
            if (step == 6 || step == 7)
                pass_state(&both[step % 2], &both[1 - step % 2]);
            assert_alike(&both[0], &both[1]);
        }
        assert_true(isfinite(tensor_get(both[0].tensors[2].host, 5)));
        model_close(&both[0]);
        model_close(&both[1]);
    }
}

static void a_syncs_residuals_on_a_gpu_can_be_read_and_set(void **state)
{
    const model both[] = {model_open(*state, "codec=1bit", true),
                          model_open(*state, "codec=1bit", false)};
    const tensor owed[] = {tensor_make(GW_F32, COUNTS[2]), tensor_make(GW_F32, COUNTS[2])};

    take_steps(&both[0], &both[1], 0, 1);
    for (size_t i = 0; i < 2; i++) {
        assert_ok(gw_sync_residual_get(both[i].sync, "c", owed[i].data, COUNTS[2]));
        assert_ok(gw_sync_residual_set(both[i].sync, "b", owed[i].data, COUNTS[1]));
        assert_ok(gw_sync_residual_set(both[i].sync, "e", owed[i].data, COUNTS[5]));
        assert_ok(gw_sync_residual_reset(both[i].sync, "c"));
    }
    assert_true(tensor_get(owed[0], 0) != 0);
    assert_memory_equal(owed[0].data, owed[1].data, owed[0].bytes);
    take_steps(&both[0], &both[1], 1, 3);
    finish(&both[0], &both[1]);
    free(owed[0].data);
    free(owed[1].data);
}

/* The f16 values are so large that two steps' worth overflows, and from step 8 on so does a sum. */
static void take_large_step(const model *m, int step)
{
    rng r = rng_seeded((uint32_t)(100 * step + world_rank));
    const double most = step < 8 ? 65000.0 / world_size : 65000;

    if (step == 6)
        assert_ok(gw_sync_set_loss_scale(m->sync, 2));
    for (int i = 0; i < TENSORS; i++) {
        const twin t = m->tensors[i];
        twin_draw(t, &r);
        for (size_t j = 0; TYPES[i] == GW_F16 && j < COUNTS[i]; j++)
            value_set(GW_F16, t.host.data, j, most * (0.6 + 0.4 * rng_uniform(&r)));
        twin_push(t);
        assert_ok(gw_sync_ready(m->sync, i));
    }
    assert_ok(gw_sync_wait(m->sync));
}

static void the_ends_of_the_range_are_alike_on_gpus_and_hosts(void **state)
{
    static const struct {
        const char *options;
        bool overflows_early;
    } methods[] = {
        {"nonfinite=skip, codec=topk, ratio=0.2"},
        {"nonfinite=skip, momentum=0.5, op=mean"},
        {"nonfinite=skip, staleness=2", true},
    };
    const tensor owed = tensor_make(GW_F32, COUNTS[2]);

    tensor_fill(owed, FLT_MAX);
    for (size_t i = 0; i < LENGTH(methods); i++) {
        const model both[] = {model_open(*state, methods[i].options, i != 1 || is_last_rank()),
                              model_open(*state, methods[i].options, false)};
        uint64_t skipped = 0;

        for (size_t k = 0; k < 2; k++)
            assert_ok(gw_sync_residual_set(both[k].sync, "c", owed.data, COUNTS[2]));
        for (int step = 0; step < 9; step++) {
            take_large_step(&both[0], step);
            take_large_step(&both[1], step);
            assert_alike(&both[0], &both[1]);
            assert_ok(gw_sync_counter(both[0].sync, GW_SYNC_NONFINITE_STEPS, &skipped));
            assert_int_equal(skipped > 0,
                             methods[i].overflows_early ? step >= 6 : step == 8 && i == 0);
        }
        finish(&both[0], &both[1]);
    }
    free(owed.data);
}

/* The host reaches a GPU's state through a buffer of 64 KiB. */
static void a_long_carry_on_a_gpu_is_exported_and_delivered_whole(void **state)
{
    static const char *const methods[] = {"momentum=0.5", "codec=none"};
    const size_t count = 40000;
    const twin t = twin_make(GW_F16, count, true);
    float *owed = test_calloc(count, sizeof *owed);
    char *image = test_malloc(1 << 20);

    for (size_t j = 0; j < count; j++)
        owed[j] = (float)(j % 1999);
    for (size_t i = 0; i < LENGTH(methods); i++) {
        gw_sync *sync = NULL;
        size_t bytes = 0;

        assert_ok(gw_sync_create(*state, methods[i], &sync));
        assert_ok(gw_sync_add(sync, "h", t.data, count, GW_F16, NULL, NULL));
        assert_ok(gw_sync_commit(sync));
        assert_ok(gw_sync_residual_set(sync, "h", owed, count));
        assert_ok(gw_sync_export(sync, image, 1 << 20, &bytes));
        assert_ok(gw_sync_residual_reset(sync, "h"));
        assert_ok(gw_sync_import(sync, image, bytes));
        for (int drains = 0; drains < 2; drains++) {
            assert_ok(gw_sync_drain(sync));
            twin_pull(t);
            for (size_t j = 0; j < count; j++)
                assert_true(value_at(GW_F16, t.host.data, j) == (drains == 0 ? owed[j] : 0));
        }
        assert_ok(gw_sync_destroy(sync));
    }
    test_free(image);
    test_free(owed);
    twin_free(t);
}

static void a_sync_in_two_memories_is_refused(void **state)
{
    const twin on_gpu = twin_make(GW_F32, 8, true);
    gw_sync *sync = NULL;

    assert_ok(gw_sync_create(*state, NULL, &sync));
    assert_ok(gw_sync_add(sync, "a", on_gpu.data, 8, GW_F32, NULL, NULL));
    assert_fails(gw_sync_add(sync, "b", on_gpu.host.data, 8, GW_F32, NULL, NULL), GW_ERR_ARGUMENT,
                 "\"b\" is on the host");
    assert_ok(gw_sync_destroy(sync));
    twin_free(on_gpu);
}

int test_syncs(void)
{
    const struct CMUnitTest syncs[] = {
        engine_test(a_sync_on_gpus_gives_the_hosts_bits),
        engine_test(parts_on_gpus_are_the_hosts),
        engine_test(checkpoints_pass_between_gpus_and_hosts),
        engine_test(estimates_on_gpus_are_the_hosts),
        engine_test(local_steps_on_gpus_give_the_hosts_bits),
        engine_test(a_syncs_residuals_on_a_gpu_can_be_read_and_set),
        engine_test(the_ends_of_the_range_are_alike_on_gpus_and_hosts),
        engine_test(a_long_carry_on_a_gpu_is_exported_and_delivered_whole),
        engine_test(a_sync_in_two_memories_is_refused),
    };
    return cmocka_run_group_tests(syncs, NULL, NULL);
}
