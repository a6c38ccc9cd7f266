/* A job whose agreements take three rounds, the last of them not a full one. */
#include "collectives/engine.h"
#include "tests/support/threads.h"

enum {
    RANKS = 300,
    SOME_RANKS = 12,
    COUNT = 64
};

static void take_weighted_step(gw_engine *engine, int rank)
{
    gw_sync *sync = NULL;
    gw_step_info info;
    float value = rank == 77 ? 1.0F : 0.0F;

    assert_ok(gw_sync_create(engine, "algo=tree", &sync));
    assert_ok(gw_sync_add(sync, "value", &value, 1, GW_F32, NULL, NULL));
    assert_ok(gw_sync_commit(sync));
    assert_ok(gw_sync_set_weight(sync, rank));
    assert_ok(gw_sync_ready(sync, 0));
    assert_ok(gw_sync_wait(sync));
    assert_ok(gw_sync_step_info(sync, 0, &info));
    assert_true(value == 77 && 2 * info.weight == RANKS * (RANKS - 1));
    assert_ok(gw_sync_destroy(sync));
}

static void run_rank(gw_transport *transport, void *network)
{
    const int rank = transport->rank;
    gw_engine *engine = NULL;
    float values[COUNT];

    assert_ok(gw_engine_open(transport, GW_OK, "timeout=100s", &engine));
    for (int i = 0; i < COUNT; i++)
        values[i] = (float)(rank * i);
    assert_ok(gw_allreduce(engine, "x", values, values, COUNT, GW_F32, "algo=tree"));
    for (int i = 0; i < COUNT; i++)
        assert_true(2 * values[i] == (float)(RANKS * (RANKS - 1) * i));

    assert_fails(gw_allreduce(engine, "y", values, values, COUNT - (rank == 150), GW_F32, NULL),
                 GW_ERR_MISMATCH, "rank 0 has 64, rank 150 has 63");
    take_weighted_step(engine, rank);

    meet_ranks();
    if (rank == 123)
        gw_network_fail(network, rank, 1);
    /* Ranks that did not need the lost message get through the first barrier. */
    assert_true(gw_barrier(engine, NULL) != GW_OK || gw_barrier(engine, NULL) != GW_OK);
    assert_non_null(strstr(gw_last_error(), "a transfer was lost"));
    assert_ok(gw_engine_destroy(engine));
}

static void hundreds_of_ranks_sum_and_fail_together(void **state)
{
    (void)state;
    gw_network *network = gw_network_create(RANKS, 1, 1e-4);

    run_ranks(network, RANKS, run_rank, network);
    gw_network_destroy(network);
}

/* Too many for the counts to ride on the negotiation. Each sends the next two ranks 1 and 2 values.
 */
static void pass_values_on(gw_transport *transport, void *unused)
{
    const int rank = transport->rank;
    const float in[] = {(float)rank, (float)rank, (float)rank};
    float out[3] = {0};
    size_t sent[SOME_RANKS] = {0};
    size_t received[SOME_RANKS] = {0};
    gw_engine *engine = NULL;

    (void)unused;
    assert_ok(gw_engine_open(transport, GW_OK, "timeout=100s", &engine));
    for (int n = 1; n <= 2; n++)
        sent[(rank + n) % SOME_RANKS] = received[(rank + SOME_RANKS - n) % SOME_RANKS] = (size_t)n;
    assert_ok(gw_alltoall(engine, in, out, 0, sent, received, GW_F32, NULL));
    assert_true(out[1] == (float)((rank + SOME_RANKS - 2) % SOME_RANKS));
    sent[1] += rank == 10 ? 5 : 0;
    assert_fails(gw_alltoall(engine, in, out, 0, sent, received, GW_BYTE, NULL), GW_ERR_MISMATCH,
                 "rank 10 sends 5 bytes to rank 1, which expects 0");
    assert_ok(gw_engine_destroy(engine));
}

static void a_dozen_ranks_exchange_parts(void **state)
{
    (void)state;
    gw_network *network = gw_network_create(SOME_RANKS, 1, 1e-4);

    run_ranks(network, SOME_RANKS, pass_values_on, NULL);
    gw_network_destroy(network);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(hundreds_of_ranks_sum_and_fail_together),
                                       cmocka_unit_test(a_dozen_ranks_exchange_parts)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
