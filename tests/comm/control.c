/* What a caller can tell its peers: values to compare, an abort, and that it is leaving. */
#include "tests/support/tensors.h"

#include <pthread.h>

static bool is_last(void)
{
    return world_rank == world_size - 1;
}

static void the_next_call_compares_expected_values(void **state)
{
    gw_engine *engine = *state;
    gw_request *request = NULL;
    char text[5000] = "";
    float value = 1;

    assert_fails(gw_expect_same(NULL, "a", "b"), GW_ERR_ARGUMENT, "engine is NULL");
    assert_fails(gw_expect_same(engine, "a", NULL), GW_ERR_ARGUMENT, "value is NULL");
    assert_fails(gw_expect_same(engine, "a=", "b"), GW_ERR_ARGUMENT, "line break");

    assert_ok(gw_expect_same(engine, "seed", "7"));
    assert_ok(gw_expect_same(engine, "shape", is_last() ? "3x2" : "2x3"));
    assert_fails(gw_allreduce(engine, "x", &value, &value, 1, GW_F32, NULL), GW_ERR_MISMATCH,
                 "gw_allreduce \"x\": ranks disagree on shape: rank 0 has 2x3, rank");
    assert_true(value == 1);
    assert_ok(gw_expect_same(engine, "seed", "7"));
    assert_ok(gw_allreduce(engine, "x", &value, &value, 1, GW_F32, NULL));

    /* The plan has not kept the value, and a replay that does not wait compares too. */
    for (int odd = 0; odd <= 1; odd++) {
        if (is_last() == odd)
            assert_ok(gw_expect_same(engine, "seed", "8"));
        assert_ok(gw_iallreduce(engine, "x", &value, &value, 1, GW_F32, NULL, &request));
        assert_fails(gw_request_wait(&request), GW_ERR_MISMATCH,
                     odd ? "seed: rank 0 has none, rank" : "seed: rank 0 has 8, rank");
    }

    memset(text, '\n', sizeof text - 2);
    text[sizeof text - 2] = is_last() ? 'a' : 'b';
    assert_ok(gw_expect_same(engine, "text", text));
    assert_fails(gw_barrier(engine, NULL), GW_ERR_MISMATCH, "disagree on text");
    for (int line = 0; line < 200; line++)
        assert_ok(gw_expect_same(engine, "padding", "that fills the signature"));
    assert_ok(gw_expect_same(engine, "text", text));
    assert_fails(gw_barrier(engine, NULL), GW_ERR_MISMATCH, "too long to show");
    assert_ok(gw_allreduce(engine, "x", &value, &value, 1, GW_F32, NULL));
    assert_true(value == (float)(world_size * world_size));
}

static void *abort_soon(void *engine)
{
    sleep_seconds(0.05);
    assert_ok(gw_engine_abort(engine, "no more data"));
    return NULL;
}

static void an_abort_from_any_thread_ends_the_waits_of_all(void **state)
{
    (void)state;
    gw_engine *engines[] = {world_engine(NULL), world_engine(NULL)};
    const bool aborts = world_rank <= 1;
    pthread_t thread;

    assert_fails(gw_engine_status(NULL), GW_ERR_ARGUMENT, "engine is NULL");
    assert_fails(gw_engine_abort(engines[0], NULL), GW_ERR_ARGUMENT, "reason is NULL");
    assert_ok(gw_engine_status(engines[0]));

    /* Rank 0 and the others wait for each other in different engines. */
    gw_engine *own = engines[world_rank > 0];
    if (aborts)
        assert_int_equal(pthread_create(&thread, NULL, abort_soon, own), 0);
    assert_fails(gw_barrier(own, NULL), GW_ERR_STATE, "no more data");
    if (aborts)
        pthread_join(thread, NULL);
    assert_ok(gw_engine_abort(own, "another reason"));
    assert_fails(gw_engine_status(own), GW_ERR_STATE, "no more data");
    assert_fails(gw_engine_leave(engines, 2), GW_ERR_STATE, "no more data");
    for (size_t i = 0; i < LENGTH(engines); i++)
        assert_ok(gw_engine_destroy(engines[i]));
}

static void leaving_waits_for_all_and_lets_requests_go_on(void **state)
{
    (void)state;
    gw_engine *made[] = {world_engine(NULL), world_engine(NULL)};
    gw_engine *listed[] = {made[world_rank % 2], made[1 - world_rank % 2]};
    tensor t = tensor_make(GW_F32, 100000);
    gw_request *request = NULL;

    assert_fails(gw_engine_leave((gw_engine *[]){made[0], NULL}, 2), GW_ERR_ARGUMENT, "engine 1");
    assert_ok(gw_engine_leave(NULL, 0));
    assert_ok(reduce(made[0], "x", t, t, NULL));
    tensor_fill(t, 1);
    assert_ok(gw_iallreduce(made[0], "x", t.data, t.data, t.count, GW_F32, NULL, &request));
    if (is_last()) {
        assert_ok(gw_request_wait(&request));
        sleep_seconds(0.3);
    }
    const double start = MPI_Wtime();
    assert_ok(gw_engine_leave(listed, 2));
    assert_true(is_last() || MPI_Wtime() - start > 0.2);
    assert_ok(gw_request_wait(&request));
    assert_all_equal(t, world_size);
    for (size_t i = 0; i < LENGTH(made); i++)
        assert_ok(gw_engine_destroy(made[i]));
    free(t.data);
}

static void a_step_that_needs_a_rank_which_has_left_fails(void **state)
{
    gw_engine *engines[] = {*state, world_engine(NULL)};
    gw_sync *sync = NULL;
    static float value; /* MPI may keep it */

    assert_ok(gw_sync_create(engines[1], NULL, &sync));
    assert_ok(gw_sync_add(sync, "x", &value, 1, GW_F32, NULL, NULL));
    assert_ok(gw_sync_commit(sync));
    if (world_rank == 0) {
        assert_ok(gw_sync_ready(sync, 0));
        assert_fails(gw_sync_wait(sync), GW_ERR_STATE, "gave up: it has left the engine");
    }
    assert_fails(gw_engine_leave(engines, 2), GW_ERR_STATE, "it has left the engine");
    gw_sync_destroy(sync);
    assert_ok(gw_engine_destroy(engines[1]));
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        engine_test(the_next_call_compares_expected_values),
        cmocka_unit_test(an_abort_from_any_thread_ends_the_waits_of_all),
        cmocka_unit_test(leaving_waits_for_all_and_lets_requests_go_on),
        engine_test(a_step_that_needs_a_rank_which_has_left_fails),
    };
    return harness_main(argc, argv, tests);
}
