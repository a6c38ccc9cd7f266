/* The last rank stalls. Only rank 0 has a short timeout, so it is the one that gives up. */
#include "tests/sync/fixture.h"

#include <stdio.h>

/* With tensors "A" and "B", and one step behind it. */
static model open_impatient(gw_engine **engine, const char *options)
{
    char text[100];

    snprintf(text, sizeof text, "%s, timeout=%s", options, world_rank == 0 ? "700ms" : "60s");
    *engine = world_engine(NULL);
    meet(MPI_COMM_WORLD);
    const model m = model_open(*engine, text, 2, 1);
    model_step(&m);
    return m;
}

static void assert_stalled(gw_status status, const char *step_and_tensors)
{
    char words[64];

    snprintf(words, sizeof words,
             world_size > 2 ? "; rank %d did not answer" : "waiting for rank %d", world_size - 1);
    assert_fails(status, GW_ERR_TIMEOUT, step_and_tensors);
    assert_fails(status, GW_ERR_TIMEOUT, words);
}

static void shut_down(gw_engine *engine, model *m)
{
    assert_fails(gw_sync_wait(m->sync), GW_ERR_STATE, "can only be destroyed");
    assert_fails(model_close(m), GW_ERR_STATE, "undelivered");
    assert_ok(gw_engine_destroy(engine));
}

static void a_tensor_that_one_rank_never_marks_is_named_on_all(void **state)
{
    (void)state;
    gw_engine *engine = NULL;
    model m = open_impatient(&engine, "bucket=1B");
    char words[64];

    assert_ok(gw_sync_ready(m.sync, 0));
    if (is_last_rank()) {
        snprintf(words, sizeof words, "rank %d has not marked \"B\" ready in step 1", world_rank);
        assert_fails(gw_sync_wait(m.sync), GW_ERR_STATE, words);
        assert_fails(gw_barrier(engine, NULL), GW_ERR_TIMEOUT, "step 1");
        assert_fails(model_close(&m), GW_ERR_STATE, "undelivered");
        assert_ok(gw_engine_destroy(engine));
        return;
    }
    assert_ok(gw_sync_ready(m.sync, 1));
    assert_stalled(gw_sync_wait(m.sync), "step 1 did not exchange \"B\":");
    shut_down(engine, &m);
}

/* Rank 0 polls, with more steps in flight behind the one that stalls. */
static void a_rank_that_stays_away_is_named_with_the_oldest_step(void **state)
{
    (void)state;
    gw_engine *engine = NULL;
    model m = open_impatient(&engine, "staleness=2, codec=1bit, nonfinite=skip");
    gw_status status = GW_OK;

    assert_ok(gw_sync_drain(m.sync));
    if (is_last_rank()) {
        meet(MPI_COMM_WORLD);
        assert_fails(model_close(&m), GW_ERR_TIMEOUT, "gave up");
        assert_ok(gw_engine_destroy(engine));
        return;
    }
    model_step(&m);
    model_step(&m);
    model_mark(&m);
    for (int done = 0; world_rank == 0 && status == GW_OK; sleep_seconds(1e-3))
        status = gw_sync_test(m.sync, &done);
    assert_stalled(world_rank == 0 ? status : gw_sync_wait(m.sync),
                   "step 1 did not exchange \"A\", \"B\":");
    shut_down(engine, &m);
    meet(MPI_COMM_WORLD);
}

static void a_drain_names_the_step_that_a_rank_left_out(void **state)
{
    (void)state;
    gw_engine *engine = NULL;
    model m = open_impatient(&engine, "staleness=1");

    assert_ok(gw_sync_drain(m.sync));
    if (is_last_rank()) {
        meet(MPI_COMM_WORLD);
        assert_int_not_equal(model_close(&m), GW_OK);
        assert_ok(gw_engine_destroy(engine));
        return;
    }
    model_step(&m);
    assert_stalled(gw_sync_drain(m.sync), "step 1 did not exchange \"A\", \"B\":");
    shut_down(engine, &m);
    meet(MPI_COMM_WORLD);
}

static void ranks_that_end_at_different_steps_all_return(void **state)
{
    (void)state;
    gw_engine *engine = world_engine(NULL);
    model m = model_open(engine, "staleness=1", 1, 1);

    if (!is_last_rank())
        model_step(&m);
    assert_fails(gw_sync_drain(m.sync), GW_ERR_MISMATCH, "the step: rank 0 has 1");
    assert_fails(model_close(&m), GW_ERR_MISMATCH, "the step");
    assert_ok(gw_engine_destroy(engine));
}

static void assert_left_out(gw_status status)
{
    char words[64];

    snprintf(words, sizeof words, "rank %d has left out step 1", world_size - 1);
    assert_fails(status, GW_ERR_MISMATCH, words);
}

/* These two keep the default timeout, which is longer than a test may take. */
static void a_rank_that_gives_up_on_a_step_does_not_keep_the_others_waiting(void **state)
{
    (void)state;
    gw_engine *engine = world_engine(NULL);
    model m = model_open(engine, "bucket=1B", 2, 1);

    model_step(&m);
    meet(MPI_COMM_WORLD);
    assert_ok(gw_sync_ready(m.sync, 0));
    if (is_last_rank()) {
        assert_fails(gw_sync_wait(m.sync), GW_ERR_STATE, "has not marked");
        assert_left_out(model_close(&m));
        assert_ok(gw_engine_destroy(engine));
        return;
    }
    assert_ok(gw_sync_ready(m.sync, 1));
    const gw_status status = gw_sync_wait(m.sync);
    assert_left_out(status);
    assert_fails(status, GW_ERR_MISMATCH, "\"B\":");
    shut_down(engine, &m);
}

static void a_loss_scale_that_only_one_rank_changes_fails_on_all(void **state)
{
    (void)state;
    gw_engine *engine = world_engine(NULL);
    model m = model_open(engine, "staleness=1", 1, 1);

    model_step(&m);
    meet(MPI_COMM_WORLD);
    gw_status status = gw_sync_set_loss_scale(m.sync, is_last_rank() ? 0.5 : 1);
    while (status == GW_OK && (status = gw_sync_ready(m.sync, 0)) == GW_OK)
        status = gw_sync_wait(m.sync);
    assert_int_not_equal(status, GW_OK);
    assert_fails(gw_sync_drain(m.sync), GW_ERR_STATE, "has left out step 1");
    shut_down(engine, &m);
}

int test_stalls(void)
{
    const struct CMUnitTest stalls[] = {
        cmocka_unit_test(a_tensor_that_one_rank_never_marks_is_named_on_all),
        cmocka_unit_test(a_rank_that_stays_away_is_named_with_the_oldest_step),
        cmocka_unit_test(a_drain_names_the_step_that_a_rank_left_out),
        cmocka_unit_test(ranks_that_end_at_different_steps_all_return),
        cmocka_unit_test(a_rank_that_gives_up_on_a_step_does_not_keep_the_others_waiting),
        cmocka_unit_test(a_loss_scale_that_only_one_rank_changes_fails_on_all),
    };
    return world_size > 1 ? cmocka_run_group_tests(stalls, NULL, NULL) : 0;
}
