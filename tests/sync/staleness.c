/* Results that trail their steps. Ranks hold each other up with barriers, so nothing is timed. */
#include "tests/sync/fixture.h"

#include <stdio.h>

static const char *const LAGS[] = {"staleness=2, lag=fixed", "staleness=2, lag=bounded"};

static void a_slow_rank_loses_nothing_and_nothing_trails_too_far(void **state)
{
    for (size_t lag = 0; lag < LENGTH(LAGS); lag++) {
        model m = model_open(*state, LAGS[lag], 1, 1);
        double total = 0;

        for (int step = 0; step < 10; step++) {
            if (is_last_rank())
                sleep_seconds(2e-3);
            model_fill(&m, 1);
            model_step(&m);
            total += tensor_get(m.tensors[0], 0);
            assert_in_range(stat_of(&m, GW_SYNC_LAG), lag == 0 && step > 0 ? 2 : 0, 2);
            assert_true(total == world_size * (step + 1 - (int)stat_of(&m, GW_SYNC_LAG)));
        }
        assert_ok(gw_sync_drain(m.sync));
        assert_true(total + tensor_get(m.tensors[0], 0) == 10 * world_size);
        assert_int_equal(stat_of(&m, GW_SYNC_LAG), 0);

        assert_ok(gw_sync_drain(m.sync));
        assert_delivered(&m, 10, 0);
        assert_model_equals(&m, 0);
        assert_ok(model_close(&m));
    }
}

static void a_fast_rank_runs_ahead_up_to_the_bound(void **state)
{
    for (size_t lag = 0; world_size > 1 && lag < LENGTH(LAGS); lag++) {
        model m = model_open(*state, LAGS[lag], 1, 100000);

        if (is_last_rank())
            meet(MPI_COMM_WORLD);
        for (int step = 0; step < 3; step++) {
            model_fill(&m, 1);
            model_mark(&m);
            if (step == 2 && !is_last_rank()) {
                int done = 0;
                for (int tries = 0; tries < 20 && !done; tries++, sleep_seconds(5e-4))
                    assert_ok(gw_sync_test(m.sync, &done));
                assert_false(done);
                meet(MPI_COMM_WORLD);
            }
            assert_ok(gw_sync_wait(m.sync));
            if (step < 2 && !is_last_rank()) {
                assert_delivered(&m, 0, 0);
                assert_model_equals(&m, 0);
            }
        }
        assert_true(is_last_rank() || stat_of(&m, GW_SYNC_GREATEST_LAG) == 2);
        assert_ok(gw_sync_drain(m.sync));
        assert_ok(model_close(&m));
    }
}

static void a_bounded_lag_delivers_all_that_has_arrived(void **state)
{
    model m = model_open(*state, "staleness=4, lag=bounded", 1, 10);

    for (int step = 0; step < 3; step++) {
        model_step(&m);
        free(model_residual(&m, 0).data); /* which waits for the steps in flight */
        assert_in_range(stat_of(&m, GW_SYNC_LAG), 0, 1);
    }
    assert_ok(gw_sync_drain(m.sync));
    assert_ok(model_close(&m));
}

static void stale_steps_keep_their_own_weights_and_verdicts(void **state)
{
    model m = model_open(*state, "staleness=3, nonfinite=skip", 2, 10);

    for (int step = 0; step < 3; step++) {
        model_fill(&m, step == 1 && world_rank == 0 ? NAN : 1);
        assert_ok(gw_sync_set_weight(m.sync, 1 << step));
        model_step(&m);
    }
    assert_ok(gw_sync_set_loss_scale(m.sync, 8));
    assert_ok(gw_sync_drain(m.sync));
    assert_delivered(&m, 0, 3);
    assert_model_equals(&m, 8 * (1 + 4) * world_size);
    for (int step = 0; step < 3; step++) {
        assert_true(info_of(&m, step).weight == world_size << step);
        assert_int_equal(info_of(&m, step).nonfinite, step == 1);
    }
    assert_ok(model_close(&m));
}

static void other_collectives_may_come_between_marks_and_steps(void **state)
{
    model a = model_open(*state, "staleness=1", 1, 20000);
    model b = model_open(*state, NULL, 1, 20000);

    for (int step = 0; step < 4; step++) {
        model_fill(&a, 1);
        model_fill(&b, 2);
        model_mark(world_rank % 2 ? &a : &b);
        assert_engine_sums(*state, MPI_COMM_WORLD, step);
        model_mark(world_rank % 2 ? &b : &a);
        assert_ok(gw_sync_wait(world_rank % 2 ? a.sync : b.sync));
        assert_ok(gw_sync_wait(world_rank % 2 ? b.sync : a.sync));
        MPI_Barrier(MPI_COMM_WORLD);
        assert_model_equals(&a, step > 0 ? world_size : 0);
        assert_model_equals(&b, 2 * world_size);
    }
    assert_ok(gw_sync_drain(a.sync));
    assert_ok(model_close(&a));
    assert_ok(model_close(&b));
}

static void a_destroy_reports_the_steps_in_flight_and_spares_the_engine(void **state)
{
    for (int marked = 0; marked <= 2; marked++) {
        char words[64];
        model m = model_open(*state, "staleness=2, codec=4bit, nonfinite=skip", 2, 70000);

        for (int step = 0; step < 3; step++)
            model_step(&m);
        for (int i = 0; i < marked; i++)
            assert_ok(gw_sync_ready(m.sync, i));
        snprintf(words, sizeof words, "%d steps undelivered, from step 1", marked > 0 ? 3 : 2);
        assert_fails(model_close(&m), GW_ERR_STATE, words);
        assert_engine_sums(*state, MPI_COMM_WORLD, marked);
    }
}

int test_staleness(void)
{
    const struct CMUnitTest staleness[] = {
        cmocka_unit_test(a_slow_rank_loses_nothing_and_nothing_trails_too_far),
        cmocka_unit_test(a_fast_rank_runs_ahead_up_to_the_bound),
        cmocka_unit_test(a_bounded_lag_delivers_all_that_has_arrived),
        cmocka_unit_test(stale_steps_keep_their_own_weights_and_verdicts),
        cmocka_unit_test(other_collectives_may_come_between_marks_and_steps),
        cmocka_unit_test(a_destroy_reports_the_steps_in_flight_and_spares_the_engine),
    };
    return cmocka_run_group_tests(staleness, open_engine, close_engine);
}
