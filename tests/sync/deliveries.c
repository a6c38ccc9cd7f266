/* Stale deliveries that overflow, as a sum of steps or through a grown loss scale. */
#include "tests/sync/one_tensor.h"

static void a_delivery_that_overflows_is_not_finite(void **state)
{
    static const gw_dtype types[] = {GW_F16, GW_BF16, GW_F32};
    run r;

    for (size_t n = 0; n < 2 * LENGTH(types); n++) {
        const bool skips = n % 2;
        const double large = types[n / 2] == GW_F16 ? 0x1p15 : 0x1p127;
        run_open(&r, *state, types[n / 2], "staleness=2", skips ? "nonfinite=skip" : "op=sum");

        steps_on(&r, 2, world_rank == 0 ? large : 0);
        drain(&r);
        assert_true(info_of(&r.m, 0).nonfinite && info_of(&r.m, 1).nonfinite);
        assert_values(&r, skips ? 0 : INFINITY);

        steps_on(&r, 1, world_rank == 0 ? large : 0);
        steps_on(&r, 1, world_rank == 0 ? large / 2 : 0);
        assert_ok(gw_sync_set_loss_scale(r.m.sync, 2));
        steps_on(&r, 1, 0);
        assert_true(info_of(&r.m, 2).nonfinite);
        assert_values(&r, skips ? 0 : INFINITY);
        steps_on(&r, 1, 0);
        assert_false(info_of(&r.m, 3).nonfinite);
        assert_values(&r, large);
        drain(&r);
        assert_int_equal(nonfinite_steps(&r), 3);
        assert_ok(model_close(&r.m));
    }
}

static void a_bounded_lag_never_adds_steps_that_overflow_together(void **state)
{
    run r;

    run_open(&r, *state, GW_F16, "staleness=2, lag=bounded", "op=mean, nonfinite=skip");
    for (int i = 0; i < 12; i++) {
        if (is_last_rank() && i % 3 == 0)
            sleep_seconds(5e-3);
        steps_on(&r, 1, i < 10 ? 40000 : 0);
    }
    drain(&r);
    assert_int_equal(nonfinite_steps(&r), 0);
    assert_total(&r, 10 * 40000);
    assert_ok(model_close(&r.m));
}

/* The loop of a gradient scaler, which looks at nothing but the delivery. */
static void a_dynamic_loss_scale_stays_the_same_on_all_ranks(void **state)
{
    static const char *const kinds[] = {"lag=fixed", "lag=bounded", "lag=bounded, codec=topk"};
    rng delays = rng_seeded((uint32_t)world_rank);
    run r;

    for (size_t k = 0; k < LENGTH(kinds); k++) {
        double scales[40] = {1};
        run_open(&r, *state, GW_F16, kinds[k], "staleness=2, op=mean, nonfinite=skip");

        for (size_t i = 0, clean = 0; i + 1 < LENGTH(scales); i++) {
            const uint64_t before = nonfinite_steps(&r);
            sleep_seconds(2e-3 * rng_uniform(&delays));
            steps_on(&r, 1, i == 4 ? NAN : 3000 * scales[i]);

            const bool skipped = nonfinite_steps(&r) > before;
            assert_true(skipped ? at(&r, 0) == 0 : i != 6);
            clean = skipped ? 0 : clean + 1;
            scales[i + 1] = scales[i] * (skipped ? 0.5 : clean % 3 == 0 ? 2 : 1);
            assert_ok(gw_sync_set_loss_scale(r.m.sync, scales[i + 1]));
        }
        assert_same_on_all_ranks(MPI_COMM_WORLD, scales, sizeof scales);
        assert_in_range(nonfinite_steps(&r), 2, 20);
        drain(&r);
        assert_ok(model_close(&r.m));
    }
}

/* The last rank delivers the first step at once. The others have ended both before it begins. */
static void two_steps_with_one_rank_ahead(run *r, double first, double second)
{
    if (is_last_rank())
        meet(MPI_COMM_WORLD);
    fill(r, first);
    assert_ok(gw_sync_ready(r->m.sync, 0));
    /* Each test collects what has arrived, and only collected steps have their bytes counted. */
    for (int done = 0; is_last_rank() && stat_of(&r->m, GW_SYNC_BYTES_SENT) == 0;
         sleep_seconds(1e-3))
        assert_ok(gw_sync_test(r->m.sync, &done));
    assert_ok(gw_sync_wait(r->m.sync));
    take(r, 0);
    steps_on(r, 1, second);
    if (!is_last_rank())
        meet(MPI_COMM_WORLD);
}

static void ranks_that_have_delivered_different_steps_agree_on_an_overflow(void **state)
{
    run r;

    if (world_size == 1)
        return;
    run_open(&r, *state, GW_F16, "staleness=2, lag=bounded", "op=mean, nonfinite=skip");
    two_steps_with_one_rank_ahead(&r, 10000, 60000);
    assert_int_equal(stat_of(&r.m, GW_SYNC_LAG), is_last_rank() ? 1 : 2);
    assert_fails(gw_sync_set_loss_scale(r.m.sync, 8), GW_ERR_STATE, "call gw_sync_drain first");

    /* Steps 0 and 1 overflow together, which the last rank does not see. */
    drain(&r);
    assert_true(info_of(&r.m, 1).nonfinite);
    assert_int_equal(nonfinite_steps(&r), 1);
    assert_total(&r, 10000);
    assert_ok(model_close(&r.m));
}

int test_deliveries(void)
{
    const struct CMUnitTest deliveries[] = {
        cmocka_unit_test(a_delivery_that_overflows_is_not_finite),
        cmocka_unit_test(a_bounded_lag_never_adds_steps_that_overflow_together),
        cmocka_unit_test(a_dynamic_loss_scale_stays_the_same_on_all_ranks),
        cmocka_unit_test(ranks_that_have_delivered_different_steps_agree_on_an_overflow),
    };
    return cmocka_run_group_tests(deliveries, open_engine, close_engine);
}
