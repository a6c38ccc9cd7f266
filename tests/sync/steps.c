/* Synchronous steps: order, weights, skipping, the loss scale and the counters. */
#include "tests/sync/fixture.h"

#include <float.h>
#include <stdio.h>

static void ranks_may_mark_in_different_orders(void **state)
{
    const char *const packings[] = {NULL, "bucket=1B"};

    for (size_t i = 0; i < LENGTH(packings); i++) {
        model m = model_open(*state, packings[i], 2, 1);
        tensor_fill(m.tensors[0], 1);
        tensor_fill(m.tensors[1], 10);
        assert_ok(gw_sync_ready(m.sync, world_rank % 2));
        assert_ok(gw_sync_ready(m.sync, 1 - world_rank % 2));
        assert_ok(gw_sync_wait(m.sync));
        assert_all_equal(m.tensors[0], world_size);
        assert_all_equal(m.tensors[1], 10 * world_size);
        assert_ok(model_close(&m));
    }
}

static void a_sync_may_have_no_values(void **state)
{
    for (int tensors = 0; tensors <= 2; tensors++) {
        model m = model_open(*state, "codec=1bit, nonfinite=skip, staleness=1", tensors, 0);
        for (int step = 0; step < 3; step++)
            model_step(&m);
        assert_ok(gw_sync_drain(m.sync));
        assert_true(info_of(&m, 2).weight == world_size);
        assert_ok(model_close(&m));
    }
}

static void a_full_bucket_travels_before_the_wait(void **state)
{
    if (world_size == 1 || !has_thread_multiple())
        return;
    model m = model_open(*state, "bucket=1B", 2, 1000);
    const uint64_t before = counter_of(*state, GW_ENGINE_BYTES_RECEIVED);

    model_fill(&m, 1);
    assert_ok(gw_sync_ready(m.sync, 1));
    while (counter_of(*state, GW_ENGINE_BYTES_RECEIVED) < before + m.tensors[1].bytes)
        sleep_seconds(1e-3);
    assert_ok(gw_sync_ready(m.sync, 0));
    assert_ok(gw_sync_wait(m.sync));
    assert_model_equals(&m, world_size);
    assert_ok(model_close(&m));
}

static bool is_done(const model *m)
{
    int done = -1;
    assert_ok(gw_sync_test(m->sync, &done));
    return done;
}

static void a_step_can_be_tested_without_blocking(void **state)
{
    model m = model_open(*state, NULL, 2, 100);

    model_fill(&m, 1);
    assert_false(is_done(&m));
    if (is_last_rank())
        meet(MPI_COMM_WORLD);
    model_mark(&m);
    if (!is_last_rank()) {
        assert_false(is_done(&m));
        meet(MPI_COMM_WORLD);
    }
    while (!is_done(&m))
        sleep_seconds(1e-4);
    assert_int_equal(stat_of(&m, GW_SYNC_STEPS), 0);
    assert_ok(gw_sync_wait(m.sync));
    assert_model_equals(&m, world_size);

    /* The marks that a test waives may still come, once. */
    assert_ok(gw_sync_set_weight(m.sync, 0));
    is_done(&m);
    model_mark(&m);
    assert_fails(gw_sync_ready(m.sync, 0), GW_ERR_STATE, "marked twice");
    assert_ok(gw_sync_wait(m.sync));
    assert_ok(model_close(&m));
}

/* Rank 0 has three batches and the others two. */
static void weights_let_uneven_data_end_cleanly(void **state)
{
    model m = model_open(*state, "op=mean", 2, 5);
    uint64_t step = 0;

    for (;; step++) {
        const bool has_batch = step < (world_rank == 0 ? 3 : 2);
        model_fill(&m, has_batch ? 2.0 * world_rank + 1 : NAN);
        assert_ok(gw_sync_set_weight(m.sync, has_batch ? 64 : 0));
        if (has_batch)
            model_mark(&m);
        assert_ok(gw_sync_wait(m.sync));
        assert_false(info_of(&m, step).nonfinite);
        if (info_of(&m, step).weight == 0)
            break;
        assert_true(info_of(&m, step).weight == (step < 2 ? 64 * world_size : 64));
        assert_model_equals(&m, step < 2 ? world_size : 1);
    }
    assert_int_equal(step, 3);
    assert_model_equals(&m, 0);
    assert_ok(model_close(&m));
}

static void weights_apply_to_each_reduction(void **state)
{
    const char *const ops[] = {"op=sum", "op=mean", "op=max", "op=min"};
    model m = model_create(*state, NULL);
    /* The last rank has no weight, unless it is alone; the others' are 1, 2, 3... */
    const int n = world_size > 1 ? world_size - 1 : 1;
    const double squares = n * (n + 1) * (2 * n + 1) / 6.0;

    for (size_t i = 0; i < LENGTH(ops); i++)
        model_add(&m, GW_F64, 3, ops[i]);
    assert_ok(gw_sync_commit(m.sync));
    model_fill(&m, -1 - world_rank);
    assert_ok(gw_sync_set_weight(m.sync, world_rank < n ? world_rank + 1 : 0));
    model_step(&m);
    assert_true(info_of(&m, 0).weight == pattern_sum(n));
    assert_all_equal(m.tensors[0], -squares);
    assert_true(fabs(tensor_get(m.tensors[1], 0) + squares / pattern_sum(n)) < 1e-13);
    assert_all_equal(m.tensors[2], -1);
    assert_all_equal(m.tensors[3], -n);

    /* A weight lasts for one step. */
    model_fill(&m, 1);
    model_step(&m);
    assert_all_equal(m.tensors[0], world_size);
    assert_ok(model_close(&m));
}

static void a_mean_takes_weights_of_any_size(void **state)
{
    const double weights[] = {DBL_TRUE_MIN, 1e-300, 1e-45, 1e39, 1e300};
    model m = model_open(*state, "op=mean", 1, 3);

    for (size_t i = 0; i < 2 * LENGTH(weights); i++) {
        const bool equal = i < LENGTH(weights);
        model_fill(&m, 3);
        assert_ok(
            gw_sync_set_weight(m.sync, weights[(i + (equal ? 0 : world_rank)) % LENGTH(weights)]));
        model_step(&m);
        assert_true(fabs(tensor_get(m.tensors[0], 2) - 3) < 1e-5);
        const gw_step_info info = info_of(&m, i);
        assert_same_on_all_ranks(MPI_COMM_WORLD, &info.weight, sizeof info.weight);
    }
    assert_ok(model_close(&m));
}

static void a_step_without_weight_keeps_the_residuals(void **state)
{
    model m = model_open(*state, "codec=1bit, op=mean", 1, 100);

    model_draw(&m, 0);
    model_step(&m);
    const tensor before = model_residual(&m, 0);
    const uint64_t sent = stat_of(&m, GW_SYNC_BYTES_SENT);
    assert_ok(gw_sync_set_weight(m.sync, 0));
    assert_ok(gw_sync_wait(m.sync));
    assert_model_equals(&m, 0);
    assert_int_equal(stat_of(&m, GW_SYNC_BYTES_SENT), sent);

    const tensor after = model_residual(&m, 0);
    assert_memory_equal(before.data, after.data, after.bytes);
    free(before.data);
    free(after.data);
    assert_ok(model_close(&m));
}

static void every_rank_hears_of_a_nonfinite_value(void **state)
{
    const char *const kinds[] = {"op=sum",     "codec=1bit", "codec=32bit", "codec=drive",
                                 "codec=fp16", "op=max",     "op=min"};
    const double bad[] = {NAN, INFINITY, -INFINITY};

    for (size_t k = 0; k < 2 * LENGTH(kinds); k++) {
        const bool skips = k < LENGTH(kinds);
        const char *kind = kinds[k % LENGTH(kinds)];
        char options[100];
        snprintf(options, sizeof options, "%s, %s", kind, if_blocked(kind, "block=32"));
        model m = model_create(*state, skips ? "nonfinite=skip" : NULL);
        model_add(&m, GW_F64, 50, NULL);
        model_add(&m, GW_F32, 50, options);
        assert_ok(gw_sync_commit(m.sync));
        /* Delivered, one infinity would be hidden by a maximum and the other by a minimum. */
        const size_t steps = skips ? LENGTH(bad) : 1;
        for (size_t step = 0; step < steps; step++) {
            model_fill(&m, 1);
            if (is_last_rank())
                tensor_set(m.tensors[1], 49 - 16 * step, bad[step]);
            model_step(&m);
            assert_true(info_of(&m, step).nonfinite);
            assert_all_equal(m.tensors[0], skips ? 0 : world_size);
            assert_true(skips ? tensor_get(m.tensors[1], 49) == 0
                              : isnan(tensor_get(m.tensors[1], 49)));
        }
        model_fill(&m, 1);
        model_step(&m);
        assert_false(info_of(&m, steps).nonfinite);
        assert_int_equal(stat_of(&m, GW_SYNC_NONFINITE_STEPS), steps);
        assert_ok(model_close(&m));
    }
}

static void scale_model(const model *m, double factor)
{
    for (int i = 0; i < m->count; i++)
        for (size_t j = 0; j < m->tensors[i].count; j++)
            tensor_set(m->tensors[i], j, factor * tensor_get(m->tensors[i], j));
}

static void a_skipped_step_and_a_halved_loss_scale_leave_no_trace(void **state)
{
    for (size_t i = 0; i < LENGTH(CODINGS); i++) {
        char options[100];
        snprintf(options, sizeof options, "%s, %s, nonfinite=skip", CODINGS[i].options,
                 if_blocked(CODINGS[i].options, "block=64"));
        model m = model_open(*state, options, 2, 300);
        model untroubled = model_open(*state, options, 2, 300);
        double scale = 1;

        for (uint32_t step = 0; step < 6; step++) {
            model_draw(&m, step);
            scale_model(&m, scale);
            if (step == 2 && is_last_rank())
                tensor_set(m.tensors[1], 7, INFINITY);
            model_step(&m);
            assert_int_equal(info_of(&m, step).nonfinite, step == 2);
            if (step == 2) {
                assert_model_equals(&m, 0);
                scale /= 2;
                assert_ok(gw_sync_set_loss_scale(m.sync, scale));
                continue;
            }
            model_draw(&untroubled, step);
            model_step(&untroubled);
            scale_model(&untroubled, scale);
            assert_same_tensors(&m, &untroubled);
        }
        assert_ok(model_close(&untroubled));
        assert_ok(model_close(&m));
    }
}

static void counters_tell_the_traffic_and_the_wait(void **state)
{
    model m = model_open(*state, "codec=1bit", 1, 1024 * (size_t)world_size);
    const uint64_t before = counter_of(*state, GW_ENGINE_BYTES_SENT);
    /* In each of two steps a rank sends every peer a block and a block of totals. */
    const uint64_t peers = (uint64_t)world_size - 1;

    model_step(&m);
    model_step(&m);
    assert_int_equal(stat_of(&m, GW_SYNC_STEPS), 2);
    assert_int_equal(stat_of(&m, GW_SYNC_RAW_BYTES), 2 * peers * 2 * 4096);
    assert_int_equal(stat_of(&m, GW_SYNC_BYTES_SENT), 2 * peers * 2 * (8 + 128));
    assert_int_equal(counter_of(*state, GW_ENGINE_BYTES_SENT) - before,
                     stat_of(&m, GW_SYNC_BYTES_SENT));
    assert_true(stat_of(&m, GW_SYNC_WAIT_NANOSECONDS) > 0);
    assert_int_equal(stat_of(&m, GW_SYNC_GREATEST_LAG), 0);
    assert_ok(model_close(&m));
}

int test_steps(void)
{
    const struct CMUnitTest steps[] = {
        cmocka_unit_test(ranks_may_mark_in_different_orders),
        cmocka_unit_test(a_sync_may_have_no_values),
        cmocka_unit_test(a_full_bucket_travels_before_the_wait),
        cmocka_unit_test(a_step_can_be_tested_without_blocking),
        cmocka_unit_test(weights_let_uneven_data_end_cleanly),
        cmocka_unit_test(weights_apply_to_each_reduction),
        cmocka_unit_test(a_mean_takes_weights_of_any_size),
        cmocka_unit_test(a_step_without_weight_keeps_the_residuals),
        cmocka_unit_test(every_rank_hears_of_a_nonfinite_value),
        cmocka_unit_test(a_skipped_step_and_a_halved_loss_scale_leave_no_trace),
        cmocka_unit_test(counters_tell_the_traffic_and_the_wait),
    };
    return cmocka_run_group_tests(steps, open_engine, close_engine);
}
