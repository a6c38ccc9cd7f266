/* Pulls and pushes in flight. */
#include "tests/table/calls.h"

#include <stdio.h>

enum {
    KEYS = 300,
    STEPS = 12
};

/* Every push adds 1 to each row, so a row says how many its pull has seen. */
typedef struct counting {
    gw_table *table;
    uint64_t keys[KEYS];
    float grads[KEYS];
} counting;

static void open_counting(counting *c, gw_engine *engine, int staleness)
{
    char options[64];

    snprintf(options, sizeof options, "init=zero, lr=1, chunk=256B, staleness=%d", staleness);
    c->table = open_table(engine, 1, options);
    for (size_t i = 0; i < KEYS; i++) {
        c->keys[i] = i;
        c->grads[i] = world_rank == 1 ? -1 : 0;
    }
}

static void assert_seen(const float *rows, int least, int most)
{
    for (size_t i = 0; i < KEYS; i++)
        assert_in_range((int)rows[i], GW_MAX(least, 0), most);
}

static void a_pull_trails_by_at_most_the_staleness(void **state)
{
    rng random = rng_seeded((uint32_t)world_rank);
    float rows[STEPS][KEYS];

    for (int staleness = 0; staleness <= 2; staleness++) {
        gw_request *requests[2 * STEPS];
        counting c;
        open_counting(&c, *state, staleness);
        for (int t = 0; t < STEPS; t++) {
            assert_ok(gw_table_ipull(c.table, c.keys, KEYS, rows[t], &requests[t]));
            assert_ok(gw_table_ipush(c.table, c.keys, KEYS, c.grads, &requests[STEPS + t]));
            sleep_seconds(1e-3 * rng_uniform(&random));
        }
        /* Each rank completes them in an order of its own, by waiting and by testing. */
        for (size_t open = LENGTH(requests); open > 0;) {
            gw_request **request = &requests[rng_below(&random, open)];
            int done = 1;
            assert_ok(open % 2 ? gw_request_wait(request) : gw_request_test(request, &done));
            if (done)
                *request = requests[--open];
            else
                sleep_seconds(1e-4);
        }
        for (int t = 0; t < STEPS; t++)
            assert_seen(rows[t], t - staleness, t);
        assert_ok(gw_table_destroy(c.table));
    }
}

/* The push has so many more rounds that a pull which waited for it would be noticed. */
static void a_stale_pull_overtakes_a_long_push(void **state)
{
    enum {
        MANY = 10000
    };
    static uint64_t keys[MANY];
    static float grads[MANY];
    gw_table *table = open_table(*state, 1, "init=zero, lr=1, chunk=128B, staleness=1");
    gw_request *push = NULL;
    float row = 1;

    for (size_t i = 0; i < MANY; i++) {
        keys[i] = i;
        grads[i] = 1;
    }
    assert_ok(gw_table_ipush(table, keys, MANY, grads, &push));
    assert_ok(gw_table_pull(table, keys, 1, &row));
    assert_true(row == 0);
    assert_ok(gw_request_wait(&push));
    assert_ok(gw_table_pull(table, keys, 1, &row));
    assert_true(row == -(float)world_size);
    assert_ok(gw_table_destroy(table));
}

/* A row is its key, which no push changes, and how often that key has been pushed. */
static void pulls_and_pushes_in_flight_share_their_splits(void **state)
{
    static uint64_t all[KEYS], keys[STEPS][KEYS];
    static float table_rows[KEYS][2], grads[KEYS][2], rows[STEPS][KEYS][2];
    gw_table *table = open_table(*state, 2, "lr=1, chunk=256B, staleness=1");
    rng random = rng_seeded((uint32_t)world_rank);
    gw_request *pulls[STEPS], *pushes[STEPS];
    int pushed[KEYS] = {0};

    for (size_t i = 0; i < KEYS; i++) {
        all[i] = i;
        table_rows[i][0] = (float)i;
        grads[i][1] = -1;
    }
    assert_ok(gw_table_insert(table, all, KEYS, *table_rows));
    for (int t = 0; t <= STEPS; t++) {
        for (size_t i = 0; t < STEPS && i < KEYS; i++)
            pushed[keys[t][i] = rng_below(&random, KEYS)]++;
        if (t < STEPS)
            assert_ok(gw_table_ipull(table, keys[t], KEYS, *rows[t], &pulls[t]));
        if (t > 0)
            assert_ok(gw_table_ipush(table, keys[t - 1], KEYS, *grads, &pushes[t - 1]));
    }
    for (int t = 0; t < STEPS; t++) {
        assert_ok(gw_request_wait(&pulls[t]));
        assert_ok(gw_request_wait(&pushes[t]));
        for (size_t i = 0; i < KEYS; i++)
            assert_true(rows[t][i][0] == (float)keys[t][i]);
    }
    assert_ok(gw_table_pull(table, all, KEYS, *table_rows));
    MPI_Allreduce(MPI_IN_PLACE, pushed, KEYS, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    for (size_t i = 0; i < KEYS; i++)
        assert_true(table_rows[i][1] == (float)pushed[i]);
    assert_ok(gw_table_destroy(table));
}

/* Rank 0 waits for the sync first and the others for the table, so each must drive both. */
static void runs_beside_a_sync(void **state)
{
    float tensor[1000], rows[KEYS];
    gw_sync *sync = NULL;
    counting c;

    open_counting(&c, *state, 0);
    assert_ok(gw_sync_create(*state, NULL, &sync));
    assert_ok(gw_sync_add(sync, "dense", tensor, LENGTH(tensor), GW_F32, NULL, NULL));
    assert_ok(gw_sync_commit(sync));
    for (int t = 0; t < STEPS; t++) {
        gw_request *push = NULL, *pull = NULL;
        for (size_t i = 0; i < LENGTH(tensor); i++)
            tensor[i] = (float)t;
        assert_ok(gw_table_ipush(c.table, c.keys, KEYS, c.grads, &push));
        assert_ok(gw_table_ipull(c.table, c.keys, KEYS, rows, &pull));
        if (world_rank > 0)
            assert_ok(gw_request_wait(&pull));
        assert_ok(gw_sync_ready(sync, 0));
        assert_ok(gw_sync_wait(sync));
        assert_ok(gw_request_wait(&pull));
        assert_ok(gw_request_wait(&push));
        assert_seen(rows, t + 1, t + 1);
        assert_true(tensor[999] == (float)(t * world_size));
    }
    assert_ok(gw_sync_destroy(sync));
    assert_ok(gw_table_destroy(c.table));
}

static void goes_on_while_the_caller_is_outside_the_library(void **state)
{
    gw_request *push = NULL;
    counting c;

    if (!has_thread_multiple())
        skip();
    open_counting(&c, *state, 0);
    assert_ok(gw_table_ipush(c.table, c.keys, KEYS, c.grads, &push));
    if (world_rank == 0)
        assert_ok(gw_request_wait(&push));
    meet(MPI_COMM_WORLD);
    assert_ok(gw_request_wait(&push));
    assert_ok(gw_table_destroy(c.table));
}

static void a_refusal_stays_with_its_request(void **state)
{
    const float bad[] = {NAN};
    gw_request *requests[4];
    float rows[KEYS];
    counting c;

    open_counting(&c, *state, 0);
    assert_ok(gw_table_ipush(c.table, c.keys, world_rank == 0, bad, &requests[0]));
    assert_ok(gw_table_ipush(c.table, c.keys, KEYS, c.grads, &requests[1]));
    assert_ok(gw_table_ipull(c.table, c.keys, KEYS, world_rank == 0 ? NULL : rows, &requests[2]));
    assert_fails(gw_table_ipush(c.table, c.keys, KEYS, c.grads, NULL), GW_ERR_ARGUMENT, "request");
    assert_ok(gw_table_ipull(c.table, c.keys, KEYS, rows, &requests[3]));
    assert_ok(gw_request_wait(&requests[1]));

    assert_fails(gw_table_destroy(c.table), GW_ERR_STATE, "before 3 of its requests");
    assert_fails(gw_request_wait(&requests[0]), GW_ERR_NONFINITE, "gw_table_push \"words\"");
    assert_fails(gw_request_wait(&requests[2]), GW_ERR_ARGUMENT, "on rank 0: rows is NULL");
    assert_ok(gw_request_wait(&requests[3]));
    assert_seen(rows, 1, 1);
}

int test_requests(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_pull_trails_by_at_most_the_staleness),
        cmocka_unit_test(a_stale_pull_overtakes_a_long_push),
        cmocka_unit_test(pulls_and_pushes_in_flight_share_their_splits),
        cmocka_unit_test(runs_beside_a_sync),
        cmocka_unit_test(goes_on_while_the_caller_is_outside_the_library),
        cmocka_unit_test(a_refusal_stays_with_its_request),
    };
    return cmocka_run_group_tests(tests, open_engine, close_engine);
}
