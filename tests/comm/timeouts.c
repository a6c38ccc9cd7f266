/*
 * Peers that come late or never. Only rank 0 has a short timeout, and the last rank stays away
 * until rank 0 has given up, so nothing here depends on the machine's speed.
 */
#include "tests/runtime/shift.h"

#include <stdio.h>

static const char *short_timeout(void)
{
    return world_rank == 0 ? "timeout=200ms" : NULL;
}

/* The last rank stays here until the others have come too. */
static void be_late(void)
{
    if (is_last_rank())
        meet(MPI_COMM_WORLD);
}

static void let_the_last_rank_go(void)
{
    if (!is_last_rank())
        meet(MPI_COMM_WORLD);
}

static void assert_timed_out(gw_status status, const char *where)
{
    assert_fails(status, GW_ERR_TIMEOUT, where);
    assert_fails(status, GW_ERR_TIMEOUT, world_rank == 0 ? "timed out after" : "gave up");
}

/* Making the plan has the timeout too, so the ranks come to it together. */
static shift open_impatient(gw_engine **engine, size_t count, bool with_ports)
{
    *engine = world_engine(NULL);
    meet(MPI_COMM_WORLD);
    return shift_open(*engine, count, with_ports, world_rank == 0 ? "timeout=1s" : NULL);
}

static void a_peer_that_misses_an_allreduce_is_named(void **state)
{
    (void)state;
    gw_engine *engine = world_engine(NULL);
    static float values[LARGE];
    char words[64];

    assert_ok(gw_allreduce(engine, "w", values, values, LARGE, GW_F32, NULL));
    be_late();
    const gw_status status =
        gw_allreduce(engine, "w", values, values, LARGE, GW_F32, short_timeout());
    assert_timed_out(status, "gw_allreduce \"w\"");
    snprintf(words, sizeof words, "%d", world_size - 1);
    assert_non_null(strstr(strstr(gw_last_error(), "waiting for rank"), words));
    assert_fails(gw_forget(engine, "w"), GW_ERR_STATE, "timed out");
    assert_ok(gw_engine_destroy(engine));
    let_the_last_rank_go();
}

static void a_peer_may_stop_in_the_middle_of_large_messages(void **state)
{
    (void)state;
    gw_engine *engine = NULL;
    static shift s; /* MPI may keep the buffers of an abandoned step. */

    s = open_impatient(&engine, LARGE, false);
    assert_ok(gw_plan_run(s.plan));
    be_late();
    /* A rank may still finish a step on what the others sent before they gave up. */
    gw_status status = GW_OK;
    for (int step = 0; status == GW_OK && step < world_size; step++)
        status = gw_plan_run(s.plan);
    assert_timed_out(status, "step 1 of plan 0");
    assert_ok(gw_plan_destroy(s.plan));
    assert_ok(gw_engine_destroy(engine));
    let_the_last_rank_go();
}

static void a_port_that_is_never_released_is_named(void **state)
{
    (void)state;
    gw_engine *engine = NULL;
    shift s = open_impatient(&engine, 8, true);
    gw_status status = GW_OK;

    assert_ok(gw_plan_start(s.plan, NULL));
    for (int done = 0; !done; sleep_seconds(1e-3))
        status = gw_plan_test(s.plan, 0, &done);
    assert_timed_out(status, "port \"fill\" of step 0 not released");
    assert_int_equal(counter_of(engine, GW_ENGINE_BYTES_RECEIVED), 0);
    assert_ok(shift_close(&s));
    assert_ok(gw_engine_destroy(engine));
}

static void time_away_from_the_library_is_not_a_wait(void **state)
{
    (void)state;
    gw_engine *engine = NULL;
    shift s = open_impatient(&engine, 8, false);
    int done = 0;

    be_late();
    assert_ok(gw_plan_start(s.plan, NULL));
    assert_ok(gw_plan_test(s.plan, 0, &done));
    assert_ok(gw_plan_test(s.plan, 0, &done));
    let_the_last_rank_go();
    if (world_rank == 0) {
        sleep_seconds(1.1);
        assert_ok(gw_plan_test(s.plan, 0, &done));
    }
    assert_ok(gw_plan_wait(s.plan, 0));
    assert_shifted(&s, 0);
    meet(MPI_COMM_WORLD);
    assert_ok(shift_close(&s));
    assert_ok(gw_engine_destroy(engine));
}

static void a_late_peer_within_the_timeout_is_no_error(void **state)
{
    if (is_last_rank())
        sleep_seconds(0.1);
    assert_engine_sums(*state, MPI_COMM_WORLD, 0);
}

static void create_without_the_last_rank(bool comes_late)
{
    gw_engine *engine = NULL;
    MPI_Comm comm;

    /* The communicator is left with a collective call pending, and so is never freed. */
    MPI_Comm_dup(MPI_COMM_WORLD, &comm);
    be_late();
    if (comes_late || !is_last_rank())
        assert_fails(gw_engine_create(comm, "timeout=200ms", &engine), GW_ERR_TIMEOUT,
                     "gw_engine_create");
    assert_null(engine);
    let_the_last_rank_go();
    meet(MPI_COMM_WORLD);
}

static void a_peer_may_come_too_late_to_create(void **state)
{
    (void)state;
    create_without_the_last_rank(true);
}

static void a_peer_may_never_come_to_create(void **state)
{
    (void)state;
    create_without_the_last_rank(false);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_peer_that_misses_an_allreduce_is_named),
        cmocka_unit_test(a_peer_may_stop_in_the_middle_of_large_messages),
        cmocka_unit_test(a_port_that_is_never_released_is_named),
        cmocka_unit_test(time_away_from_the_library_is_not_a_wait),
        cmocka_unit_test(a_peer_may_come_too_late_to_create),
        engine_test(a_late_peer_within_the_timeout_is_no_error),
        cmocka_unit_test(a_peer_may_never_come_to_create),
    };
    return harness_main(argc, argv, tests);
}
