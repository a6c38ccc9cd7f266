/* A rank's estimates of the results in flight. */
#include "tests/sync/one_tensor.h"

#include <stdio.h>

static void assert_estimate(run *r, uint64_t step, double value)
{
    fill(r, -1);
    assert_ok(gw_sync_in_flight(r->m.sync, step));
    assert_values(r, value);
}

/* The estimate is defined as the result of ranks that are all alike, so here it must be that. */
static void equal_ranks_foresee_their_results(void **state)
{
    static const char *const methods[] = {"op=mean", "op=sum", "op=sum, momentum=0.5",
                                          "op=mean, momentum=0.5, nonfinite=skip"};
    static const gw_dtype types[] = {GW_F32, GW_F16, GW_BF16};
    static run r;

    for (size_t i = 0; i < LENGTH(methods) * LENGTH(types); i++) {
        double foreseen[8] = {0};
        run_open(&r, *state, types[i % 3], "staleness=3, lookahead=on", methods[i % 4]);

        for (uint64_t now = 0; now < 8; now++) {
            const double scale = now < 5 ? 1 : 0.25;
            assert_ok(gw_sync_set_loss_scale(r.m.sync, scale));
            for (uint64_t s = now - stat_of(&r.m, GW_SYNC_LAG); s < now; s++) {
                assert_ok(gw_sync_in_flight(r.m.sync, s));
                assert_values(&r, at(&r, 0));
                if (s + 1 < now && now != 5)
                    assert_true(at(&r, 0) == foreseen[s]);
                foreseen[s] = at(&r, 0);
            }
            assert_ok(gw_sync_set_weight(r.m.sync, (double)(1 + now % 2)));
            steps_on(&r, 1, scale * (double)(now + 1));
            if (now >= 3)
                assert_values(&r, foreseen[now - 3]);
        }
        drain(&r);
        assert_ok(model_close(&r.m));
    }
}

static void an_estimate_is_the_ranks_own_and_waits_for_nobody(void **state)
{
    static const char *const methods[] = {"op=mean, codec=1bit", "op=sum, lag=bounded"};

    for (size_t i = 0; i < LENGTH(methods); i++) {
        char options[100];
        snprintf(options, sizeof options, "staleness=2, lookahead=on, %s", methods[i]);
        model m = model_create(*state, options);
        model own = model_create(*state, NULL);
        for (size_t t = 0; t < 3; t++) {
            model_add(&m, t == 1 ? GW_F64 : GW_F32, 333 * t, NULL);
            model_add(&own, t == 1 ? GW_F64 : GW_F32, 333 * t, NULL);
        }
        assert_ok(gw_sync_commit(m.sync));

        if (is_last_rank())
            meet(MPI_COMM_WORLD);
        for (uint32_t step = 0; step < 2; step++) {
            model_draw(&m, step);
            assert_ok(gw_sync_set_weight(m.sync, 2));
            model_step(&m);
        }
        assert_true(is_last_rank() || stat_of(&m, GW_SYNC_LAG) == 2);
        for (uint64_t step = 2 - stat_of(&m, GW_SYNC_LAG); step < 2; step++) {
            model_draw(&own, (uint32_t)step);
            for (const tensor *t = own.tensors; i == 1 && t < own.tensors + own.count; t++)
                for (size_t j = 0; j < t->count; j++)
                    tensor_set(*t, j, tensor_get(*t, j) * 2 * world_size);
            assert_ok(gw_sync_in_flight(m.sync, step));
            assert_same_tensors(&m, &own);
        }
        if (!is_last_rank())
            meet(MPI_COMM_WORLD);
        assert_ok(gw_sync_drain(m.sync));
        assert_ok(model_close(&m));
        assert_ok(model_close(&own));
    }
}

static void values_of_no_use_give_zeros_and_spoil_no_later_estimate(void **state)
{
    static run r;

    run_open(&r, *state, GW_F16, "staleness=4, lookahead=on", "op=mean, momentum=0.5");
    fill(&r, 0);
    value_set(GW_F16, r.values, COUNT - 1, NAN);
    step(&r);
    steps_on(&r, 1, 40000);
    steps_on(&r, 1, 60000);
    assert_ok(gw_sync_set_weight(r.m.sync, 0));
    steps_on(&r, 1, NAN);

    assert_estimate(&r, 0, 0);
    assert_estimate(&r, 1, 40000);
    assert_estimate(&r, 2, 0); /* 80,000 */
    assert_estimate(&r, 3, 40000);
    assert_ok(gw_sync_set_loss_scale(r.m.sync, 0.5));
    assert_estimate(&r, 2, 40000);
    drain(&r);
    assert_ok(model_close(&r.m));
}

static void only_a_step_in_flight_has_an_estimate(void **state)
{
    model m = model_open(*state, "staleness=1, lookahead=on", 1, 10);

    assert_fails(gw_sync_in_flight(m.sync, 0), GW_ERR_ARGUMENT, "step 0 is not in flight");
    model_step(&m);
    model_step(&m);
    assert_fails(gw_sync_in_flight(m.sync, 0), GW_ERR_ARGUMENT, "1 have been delivered");
    assert_fails(gw_sync_in_flight(m.sync, 2), GW_ERR_ARGUMENT, "2 steps have ended");
    model_mark(&m);
    assert_fails(gw_sync_in_flight(m.sync, 1), GW_ERR_STATE, "step 2 is open");
    assert_ok(gw_sync_wait(m.sync));
    assert_ok(gw_sync_drain(m.sync));
    assert_ok(model_close(&m));
}

int test_lookahead(void)
{
    const struct CMUnitTest lookahead[] = {
        cmocka_unit_test(equal_ranks_foresee_their_results),
        cmocka_unit_test(an_estimate_is_the_ranks_own_and_waits_for_nobody),
        cmocka_unit_test(values_of_no_use_give_zeros_and_spoil_no_later_estimate),
        cmocka_unit_test(only_a_step_in_flight_has_an_estimate),
    };
    return cmocka_run_group_tests(lookahead, open_engine, close_engine);
}
