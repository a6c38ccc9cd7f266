/* Handing tiles to the caller in the middle of a step. */
#include "tests/runtime/shift.h"

#include <pthread.h>

static void fill(const shift *s, uint64_t step)
{
    assert_ok(gw_plan_acquire(s->plan, step, s->fill));
    fill_pattern(s->sent, world_rank, (int)step);
    assert_ok(gw_plan_release(s->plan, step, s->fill));
}

static void take(const shift *s, uint64_t step)
{
    assert_ok(gw_plan_acquire(s->plan, step, s->take));
    assert_shifted(s, (int)step);
    assert_ok(gw_plan_release(s->plan, step, s->take));
}

static void ports_lend_each_step_its_own_values(void **state)
{
    shift s = shift_open(*state, LARGE / 8, true, "depth=3");

    for (uint64_t step = 0; step < 12; step++) {
        for (int i = 0; step % 3 == 0 && i < 3; i++)
            assert_ok(gw_plan_start(s.plan, NULL));
        fill(&s, step);
        take(&s, step);
    }
    assert_ok(shift_close(&s));
}

static void ports_may_be_released_before_they_are_reached(void **state)
{
    enum {
        DEPTH = 1024
    };
    shift s = shift_open(*state, 5, true, "depth=1024");

    for (int step = 0; step < DEPTH; step++)
        assert_ok(gw_plan_start(s.plan, NULL));
    for (int step = DEPTH - 1; step >= 0; step--) {
        assert_ok(gw_plan_release(s.plan, step, s.take));
        assert_ok(gw_plan_release(s.plan, step, s.fill));
    }
    assert_ok(gw_plan_wait(s.plan, DEPTH - 1));
    assert_shifted(&s, 0);
    assert_ok(shift_close(&s));
}

typedef struct errand {
    const shift *shift;
    uint64_t step;
} errand;

static void *fill_later(void *context)
{
    const errand *e = context;

    sleep_seconds(1e-4 * (double)(e->step % 4));
    fill_pattern(e->shift->sent, world_rank, (int)e->step);
    assert_ok(gw_plan_release(e->shift->plan, e->step, e->shift->fill));
    return NULL;
}

static void another_thread_may_release(void **state)
{
    shift s = shift_open(*state, 100, true, NULL);

    for (errand e = {&s, 0}; e.step < 40; e.step++) {
        pthread_t thread;
        assert_ok(gw_plan_start(s.plan, NULL));
        assert_ok(gw_plan_acquire(s.plan, e.step, s.fill));
        assert_int_equal(pthread_create(&thread, NULL, fill_later, &e), 0);
        take(&s, e.step);
        assert_ok(gw_plan_wait(s.plan, e.step));
        pthread_join(thread, NULL);
    }
    assert_ok(shift_close(&s));
}

static void misused_ports_are_errors_that_harm_nothing(void **state)
{
    shift s = shift_open(*state, 5, true, NULL);
    const gw_port foreign = {s.fill.id + next_rank(world_rank) - world_rank};

    assert_fails(gw_plan_release(s.plan, 0, s.fill), GW_ERR_STATE, "not been started");
    assert_ok(gw_plan_start(s.plan, NULL));
    assert_fails(gw_plan_acquire(s.plan, 0, (gw_port){0}), GW_ERR_ARGUMENT, "port");
    assert_fails(gw_plan_release(s.plan, 0, (gw_port){999}), GW_ERR_ARGUMENT, "port");
    if (world_size > 1)
        assert_fails(gw_plan_release(s.plan, 0, foreign), GW_ERR_ARGUMENT, "port");
    fill(&s, 0);
    assert_fails(gw_plan_release(s.plan, 0, s.fill), GW_ERR_STATE, "released already");
    assert_fails(gw_plan_acquire(s.plan, 0, s.fill), GW_ERR_STATE, "released already");
    take(&s, 0);

    /* The next step has the same slot, and must not be released by the old number. */
    assert_ok(gw_plan_start(s.plan, NULL));
    assert_fails(gw_plan_release(s.plan, 0, s.fill), GW_ERR_STATE, "released already");
    fill(&s, 1);
    take(&s, 1);
    assert_ok(shift_close(&s));
}

static void destroying_releases_the_ports_that_peers_wait_behind(void **state)
{
    shift s = shift_open(*state, 5, true, NULL);

    assert_ok(gw_plan_start(s.plan, NULL));
    if (!is_last_rank()) {
        fill(&s, 0);
        take(&s, 0);
    }
    assert_ok(shift_close(&s));
    assert_int_equal(counter_of(*state, GW_ENGINE_STEPS), 1);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        engine_test(ports_lend_each_step_its_own_values),
        engine_test(ports_may_be_released_before_they_are_reached),
        engine_test(another_thread_may_release),
        engine_test(misused_ports_are_errors_that_harm_nothing),
        engine_test(destroying_releases_the_ports_that_peers_wait_behind),
    };
    return harness_main(argc, argv, tests);
}
