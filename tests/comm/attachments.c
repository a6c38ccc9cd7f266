/* A small replay's first sends travel with its negotiation. */
#include "collectives/engine.h"
#include "tests/support/threads.h"

enum {
    MOST = 16500 /* values; 8,192 fill an attachment */
};

static gw_status sum(gw_engine *engine, bool blocks, float *values, size_t count)
{
    gw_request *request = NULL;

    if (blocks)
        return gw_allreduce(engine, "x", values, values, count, GW_F32, NULL);
    const gw_status status =
        gw_iallreduce(engine, "x", values, values, count, GW_F32, NULL, &request);
    return status == GW_OK ? gw_request_wait(&request) : status;
}

/* In every third step one rank is wrong, and in the others a changing set of them blocks. */
static void take_steps(gw_engine *engine, int rank, int ranks, size_t count)
{
    float values[MOST];

    for (int step = 0; step < 9; step++) {
        const bool refused = step % 3 == 1;
        const bool is_wrong = refused && rank == step % ranks;
        const int total = refused ? rank + 1 : ranks * (ranks + 1) / 2;

        for (size_t i = 0; i < count; i++)
            values[i] = (float)((rank + 1) * ((int)i + step));
        assert_int_equal(sum(engine, (rank + step) % 4 != 0, is_wrong ? NULL : values, count),
                         refused ? GW_ERR_ARGUMENT : GW_OK);
        for (size_t i = 0; i < count; i++)
            assert_true(values[i] == (float)(total * ((int)i + step)));
    }
    assert_ok(gw_forget(engine, "x"));
}

static void run_rank(gw_transport *transport, void *context)
{
    static const size_t counts[] = {1, 8191, 8192, 8193, MOST};
    const int rank = transport->rank;
    const int ranks = transport->size;
    gw_engine *engine = NULL;

    (void)context;
    assert_ok(gw_engine_open(transport, GW_OK, "timeout=60s", &engine));
    for (size_t i = 0; i < LENGTH(counts); i++)
        take_steps(engine, rank, ranks, counts[i]);
    assert_ok(gw_engine_destroy(engine));
}

static void they_reach_requests_too_and_a_refused_call_drops_them(void **state)
{
    (void)state;
    static const int sizes[] = {2, 3, 8, 9};

    for (size_t i = 0; i < LENGTH(sizes); i++) {
        gw_network *network = gw_network_create(sizes[i], i, 5e-5);
        run_ranks(network, sizes[i], run_rank, NULL);
        gw_network_destroy(network);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(they_reach_requests_too_and_a_refused_call_drops_them),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
