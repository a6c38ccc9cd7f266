/* What the codecs' options and half tensors mean for a sync. */
#include "codelets/reduce/half_scalar.h"
#include "tests/sync/fixture.h"

#include <gradweave/audit.h>
#include <gradweave/codec.h>

#include <fenv.h>
#include <stdio.h>

enum {
    COUNT = 5000
};

static const gw_dtype HALVES[] = {GW_F16, GW_BF16};

static uint16_t narrow(gw_dtype type, double value)
{
    return type == GW_F16 ? gw_f16_narrow((float)value) : gw_bf16_narrow((float)value);
}

/* A sync of one half tensor, "A". */
typedef struct halves {
    model m;
    gw_dtype type;
    uint16_t values[COUNT];
} halves;

static void halves_open(halves *h, gw_engine *engine, gw_dtype type, const char *options)
{
    h->m = model_create(engine, options);
    h->type = type;
    assert_ok(gw_sync_add(h->m.sync, "A", h->values, COUNT, type, NULL, NULL));
    assert_ok(gw_sync_commit(h->m.sync));
}

static void halves_step(halves *h)
{
    assert_ok(gw_sync_ready(h->m.sync, 0));
    assert_ok(gw_sync_wait(h->m.sync));
}

static void halves_step_on(halves *h, double value)
{
    for (size_t i = 0; i < COUNT; i++)
        h->values[i] = narrow(h->type, value);
    halves_step(h);
}

static void assert_halves_equal(const halves *h, double value)
{
    for (size_t i = 0; i < COUNT; i++)
        assert_int_equal(h->values[i], narrow(h->type, value));
}

/* One chunk a stripe, so that both are cut alike. */
static void check_follows_floats(gw_engine *engine, gw_dtype type, const char *codec, int staleness)
{
    char options[160];
    halves h;

    snprintf(options, sizeof options, "%s, staleness=%d, algo=striped, chunk=1MiB, nonfinite=skip",
             codec, staleness);
    halves_open(&h, engine, type, options);
    model floats = model_open(engine, options, 1, COUNT);
    const tensor t = floats.tensors[0];

    for (int step = 0; step < 5; step++) {
        fill_pattern(t, 0, step + 3 * world_rank);
        tensor_set(t, 0, step == 1 && is_last_rank() ? INFINITY : 0);
        for (size_t i = 0; i < COUNT; i++)
            h.values[i] = narrow(type, tensor_get(t, i));
        assert_ok(gw_sync_set_weight(h.m.sync, 1 << world_rank));
        assert_ok(gw_sync_set_weight(floats.sync, 1 << world_rank));
        halves_step(&h);
        model_step(&floats);
        for (size_t i = 0; i < COUNT; i++)
            assert_int_equal(h.values[i], narrow(type, tensor_get(t, i)));
    }
    const tensor residual = model_residual(&floats, 0);
    assert_ok(gw_sync_residual_get(h.m.sync, "A", t.data, COUNT));
    assert_memory_equal(t.data, residual.data, t.bytes);
    free(residual.data);

    assert_ok(gw_sync_drain(h.m.sync));
    assert_ok(gw_sync_drain(floats.sync));
    assert_ok(model_close(&h.m));
    assert_ok(model_close(&floats));
}

static void halves_get_the_rounded_results_of_floats(void **state)
{
    const char *const codecs[] = {"codec=none",
                                  "codec=1bit, op=mean, momentum=0.5",
                                  "codec=drive, warmup=2",
                                  "codec=topk",
                                  "codec=randk, ratio=0.1",
                                  "codec=bf16"};

    for (size_t i = 0; i < 2 * LENGTH(codecs); i++)
        check_follows_floats(*state, HALVES[i % 2], codecs[i / 2], (int)((i + i / 2) % 2));
}

static void a_mean_of_halves_neither_overflows_nor_vanishes(void **state)
{
    const double values[] = {40000, 0x1p-24};
    halves h;

    for (size_t i = 0; i < 2 * LENGTH(values); i++) {
        halves_open(&h, *state, GW_F16, i % 2 ? "op=mean, codec=fp16" : "op=mean");
        for (int uneven = 0; uneven <= 1; uneven++) {
            assert_ok(gw_sync_set_weight(h.m.sync, !uneven || world_rank == 0));
            halves_step_on(&h, values[i / 2]);
            assert_halves_equal(&h, values[i / 2]);
        }
        assert_ok(model_close(&h.m));
    }
}

static void a_sum_that_overflows_the_half_is_not_finite(void **state)
{
    const char *const kinds[] = {"nonfinite=skip", "nonfinite=skip, codec=8bit, staleness=1"};
    halves h;

    for (size_t i = 0; world_size > 1 && i < LENGTH(kinds); i++) {
        halves_open(&h, *state, GW_F16, kinds[i]);
        halves_step_on(&h, 40000);
        if (i == 1)
            assert_ok(gw_sync_drain(h.m.sync));
        assert_true(info_of(&h.m, 0).nonfinite);
        assert_halves_equal(&h, 0);
        assert_ok(model_close(&h.m));
    }
}

static void stale_halves_wait_in_f32_and_may_overflow_on_delivery(void **state)
{
    const double steps[] = {2048, 1, 1, -2048};
    halves h;

    halves_open(&h, *state, GW_F16, "op=mean, staleness=4");
    for (size_t i = 0; i < LENGTH(steps); i++)
        halves_step_on(&h, steps[i]);
    assert_ok(gw_sync_set_loss_scale(h.m.sync, 1024));
    assert_ok(gw_sync_drain(h.m.sync));
    assert_halves_equal(&h, 2 * 1024);

    halves_step_on(&h, -40000);
    halves_step_on(&h, -40000);
    assert_ok(gw_sync_drain(h.m.sync));
    assert_halves_equal(&h, -INFINITY);
    assert_true(info_of(&h.m, 4).nonfinite && info_of(&h.m, 5).nonfinite);
    assert_ok(model_close(&h.m));
}

/* These sums, and the rounding to halves, run on the caller's thread and not in a kernel. */
static void deliveries_ignore_the_callers_rounding_and_traps(void **state)
{
    model m = model_open(*state, "op=mean, staleness=2", 1, 3);
    halves h;

    for (int step = 0; step < 2; step++) {
        model_fill(&m, step == 0 ? 1 : 0x1p-30);
        model_step(&m);
    }
    halves_open(&h, *state, GW_F16, "staleness=1");
    halves_step_on(&h, NAN);

    fesetround(FE_UPWARD);
    feenableexcept(FE_INVALID | FE_OVERFLOW);
    assert_ok(gw_sync_drain(h.m.sync));
    assert_ok(gw_sync_set_loss_scale(m.sync, 1 + 0x1p-30));
    assert_ok(gw_sync_drain(m.sync));
    assert_int_equal(fegetround(), FE_UPWARD);
    fesetenv(FE_DFL_ENV);

    assert_model_equals(&m, 1);
    assert_true(info_of(&h.m, 0).nonfinite);
    assert_ok(model_close(&m));
    assert_ok(model_close(&h.m));
}

static void the_residual_of_halves_is_set_in_floats(void **state)
{
    const char *const kinds[] = {"codec=none", "staleness=1", "codec=32bit", "codec=topk, ratio=1"};
    const tensor t = tensor_make(GW_F32, COUNT);
    halves h;

    fill_pattern(t, 0, 0);
    for (size_t k = 0; k < LENGTH(kinds); k++) {
        halves_open(&h, *state, HALVES[k % 2], kinds[k]);
        assert_ok(gw_sync_residual_set(h.m.sync, "A", t.data, COUNT));
        halves_step_on(&h, 1);
        if (k == 1)
            assert_ok(gw_sync_drain(h.m.sync));
        for (size_t i = 0; i < COUNT; i++)
            if (pattern(i, 0) != -world_size) /* where rounding errors would show */
                assert_int_equal(h.values[i], narrow(h.type, pattern(i, 0) + world_size));
        assert_ok(model_close(&h.m));
    }
    free(t.data);
}

static void a_warm_up_is_exact_and_counts_only_the_steps_that_stand(void **state)
{
    model m = model_open(*state, "codec=drive, warmup=2, nonfinite=skip", 1, COUNT);

    for (int step = 0; step < 5; step++) {
        const uint64_t sent = stat_of(&m, GW_SYNC_BYTES_SENT);
        const uint64_t raw = stat_of(&m, GW_SYNC_RAW_BYTES);
        fill_pattern(m.tensors[0], world_rank, step);
        tensor_set(m.tensors[0], 0, step == 1 ? NAN : tensor_get(m.tensors[0], 0));
        assert_ok(gw_sync_set_weight(m.sync, step != 2));
        model_step(&m);

        const uint64_t uncoded = stat_of(&m, GW_SYNC_RAW_BYTES) - raw;
        if (step == 0 || step == 3)
            assert_pattern(m.tensors[0], pattern_sum(world_size), step);
        assert_in_range(stat_of(&m, GW_SYNC_BYTES_SENT) - sent, step < 4 ? uncoded : uncoded / 32,
                        step < 4 ? uncoded : uncoded / 20);
    }
    assert_ok(model_close(&m));
}

static void the_audit_tells_the_tensors_of_a_bucket_apart(void **state)
{
    model m = model_create(*state, "codec=1bit, audit=on, staleness=1");
    gw_audit audit;

    model_add(&m, GW_F32, 3000, NULL);
    model_add(&m, GW_F32, 0, NULL);
    model_add(&m, GW_F32, 3000, NULL);
    model_add(&m, GW_F32, 10, "audit=off");
    assert_ok(gw_sync_commit(m.sync));
    model_draw(&m, 0);
    tensor_fill(m.tensors[0], 2); /* which one bit codes exactly */
    model_step(&m);

    assert_ok(gw_sync_audit_get(m.sync, "A", &audit));
    assert_true(audit.error == 0 && (audit.input > 0) == (world_size > 1));
    assert_ok(gw_sync_audit_get(m.sync, "C", &audit));
    assert_true(world_size == 1 || (audit.error > 0.3 && audit.error < 0.7 && audit.residual > 0));
    assert_same_on_all_ranks(MPI_COMM_WORLD, &audit, sizeof audit);
    assert_ok(gw_sync_audit_get(m.sync, "B", &audit));
    assert_true(audit.input == 0);
    assert_fails(gw_sync_audit_get(m.sync, "D", &audit), GW_ERR_STATE, "audit=on");
    assert_ok(gw_sync_drain(m.sync));
    assert_ok(model_close(&m));
}

/* A codec that copies its values, and refuses a block that starts with 13. */

static size_t picky_bytes(const gw_block *block)
{
    return block->count * sizeof(float);
}

static int picky_encode(const gw_block *block, const float *values, void *code)
{
    memcpy(code, values, picky_bytes(block));
    return values[0] == 13;
}

static int picky_decode(const gw_block *block, const void *code, float *values)
{
    memcpy(values, code, picky_bytes(block));
    return 0;
}

static void a_codec_that_fails_ends_the_sync_in_the_same_wait_on_all_ranks(void **state)
{
    const gw_codec_definition picky = {.size = sizeof picky,
                                       .name = "picky",
                                       .bytes = picky_bytes,
                                       .encode = picky_encode,
                                       .decode = picky_decode};

    assert_ok(gw_codec_register(&picky));
    for (int staleness = 0; world_size > 1 && staleness <= 2; staleness += 2) {
        char options[64];
        snprintf(options, sizeof options, "staleness=%d, lag=bounded", staleness);
        model m = model_create(*state, options);
        model_add(&m, GW_F32, 10, NULL);
        model_add(&m, GW_F32, COUNT, "codec=picky");
        assert_ok(gw_sync_commit(m.sync));

        for (int step = 0; step <= 1 + staleness; step++) {
            model_fill(&m, step == 1 && is_last_rank() ? 13 : 1);
            model_mark(&m);
            if (step <= staleness)
                assert_ok(gw_sync_wait(m.sync));
        }
        assert_fails(gw_sync_wait(m.sync), GW_ERR_KERNEL, "step 1 did not exchange \"B\":");
        assert_fails(gw_sync_drain(m.sync), GW_ERR_STATE, "can only be destroyed");
        assert_fails(model_close(&m), GW_ERR_STATE, "undelivered, from step 1");
        assert_engine_sums(*state, MPI_COMM_WORLD, 0);
    }
}

int test_codecs(void)
{
    const struct CMUnitTest codecs[] = {
        cmocka_unit_test(halves_get_the_rounded_results_of_floats),
        cmocka_unit_test(a_mean_of_halves_neither_overflows_nor_vanishes),
        cmocka_unit_test(a_sum_that_overflows_the_half_is_not_finite),
        cmocka_unit_test(stale_halves_wait_in_f32_and_may_overflow_on_delivery),
        cmocka_unit_test(deliveries_ignore_the_callers_rounding_and_traps),
        cmocka_unit_test(the_residual_of_halves_is_set_in_floats),
        cmocka_unit_test(a_warm_up_is_exact_and_counts_only_the_steps_that_stand),
        cmocka_unit_test(the_audit_tells_the_tensors_of_a_bucket_apart),
        cmocka_unit_test(a_codec_that_fails_ends_the_sync_in_the_same_wait_on_all_ranks),
    };
    return cmocka_run_group_tests(codecs, open_engine, close_engine);
}
