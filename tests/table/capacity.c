/* A table with a capacity. The model's cases in calls.c and graph.c check which rows it evicts. */
#include "tests/table/calls.h"

#include <stdio.h>
#include <unistd.h>

enum {
    MOST_KEYS = 12000
};

static char path[] = "/tmp/gradweave-capacity-XXXXXX";
static uint64_t keys[MOST_KEYS];
static float values[MOST_KEYS];

static int set_up(void **state)
{
    if (world_rank == 0)
        assert_int_equal(close(mkstemp(path)), 0);
    MPI_Bcast(path, sizeof path, MPI_CHAR, 0, MPI_COMM_WORLD);
    return open_engine(state);
}

static int tear_down(void **state)
{
    if (world_rank == 0)
        assert_int_equal(unlink(path), 0);
    return close_engine(state);
}

static uint64_t total_of(gw_table *table, gw_table_stat counter)
{
    uint64_t value = stat_of(table, counter);
    MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_UINT64_T, MPI_SUM, MPI_COMM_WORLD);
    return value;
}

/* The keys from `first` on, with the gradient -1. Returns how many of them this rank brings. */
static size_t list_keys(uint64_t first, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        keys[i] = first + i;
        values[i] = -1;
    }
    return world_rank == 1 ? count : 0;
}

static gw_status push(gw_table *table, uint64_t first, size_t count)
{
    return gw_table_push(table, keys, list_keys(first, count), values);
}

/* Of rows of one float. With "init=zero, lr=1", it counts their pushes. */
static size_t sum_of(gw_table *table, uint64_t first, size_t count)
{
    float sum = 0;

    list_keys(first, count);
    assert_ok(gw_table_pull(table, keys, count, values));
    for (size_t i = 0; i < count; i++)
        sum += values[i];
    return (size_t)sum;
}

static void the_least_recently_pushed_rows_go_and_come_back_new(void **state)
{
    /* An accumulator of 1 would lower the rate. */
    gw_table *table = open_table(*state, 1, "capacity=100, init=zero, lr=1, optimizer=adagrad");

    assert_ok(push(table, 0, 30));
    assert_ok(push(table, 30, 30));
    assert_ok(push(table, 60, 40));
    assert_int_equal(total_of(table, GW_TABLE_EVICTED), 0);

    /* An insert renews a row, and a pull does not. */
    assert_ok(gw_table_insert(table, keys, list_keys(0, 30), values));
    assert_int_equal(sum_of(table, 30, 30), 30);
    assert_ok(push(table, 100, 30));
    assert_int_equal(sum_of(table, 30, 30), 0);
    assert_int_equal(sum_of(table, 60, 70), 70);

    assert_ok(push(table, 30, 30));
    assert_int_equal(sum_of(table, 30, 30), 30);
    assert_int_equal(sum_of(table, 60, 40), 10);
    assert_int_equal(size_of(table), 100);
    assert_int_equal(total_of(table, GW_TABLE_EVICTED), 60);
    assert_ok(gw_table_destroy(table));
}

static void a_refused_push_neither_evicts_nor_renews(void **state)
{
    gw_table *table = open_table(*state, 1, "capacity=100, init=zero, lr=1");

    assert_ok(push(table, 0, 50));
    assert_ok(push(table, 50, 50));
    assert_fails(push(table, 0, 101), GW_ERR_ARGUMENT,
                 "101 distinct keys in one call, but the table's capacity is 100");

    /* The other shards are prepared, and have named their keys. */
    const size_t count = list_keys((uint64_t)-50, 100);
    values[0] = NAN;
    assert_fails(gw_table_push(table, keys, count, values), GW_ERR_NONFINITE, "NaN");
    assert_int_equal(sum_of(table, 0, 100), 100);

    assert_ok(push(table, 100, 50));
    assert_int_equal(sum_of(table, 0, 50), 0);
    assert_int_equal(sum_of(table, 50, 100), 100);
    assert_ok(gw_table_destroy(table));
}

static void the_ranks_must_agree_on_a_valid_capacity(void **state)
{
    gw_table *table = NULL;

    assert_fails(gw_table_create(*state, "words", 1, "capacity=0", &table), GW_ERR_OPTION,
                 "none, or a whole number of rows");
    assert_fails(gw_table_create(*state, "words", 1, world_rank == 1 ? "capacity=5" : "", &table),
                 GW_ERR_MISMATCH, "none");
}

/* Returns the rounds that a push of new keys took. */
static uint64_t rounds_of_push(gw_engine *engine, gw_table *table, uint64_t first, size_t count)
{
    const uint64_t before = counter_of(engine, GW_ENGINE_MESSAGES_SENT);

    assert_ok(push(table, first, count));
    return (counter_of(engine, GW_ENGINE_MESSAGES_SENT) - before) /
           (2 * ((uint64_t)world_size - 1));
}

/* The limit would refuse a shard that kept growing. With `admit`, all keys stay candidates. */
static void a_stream_of_new_keys_takes_bounded_memory_and_one_round_a_push(void **state)
{
    enum {
        BATCH = 500,
        FILLING = 4,
        PUSHES = 40
    };
    const char *const options[] = {"capacity=2000, memory=96KiB",
                                   "capacity=2000, memory=96KiB, admit=2"};

    for (size_t i = 0; i < LENGTH(options); i++) {
        gw_table *table = open_table(*state, 1, options[i]);
        for (uint64_t step = 0; step < PUSHES; step++)
            assert_int_equal(rounds_of_push(*state, table, step * BATCH, BATCH), 1);
        assert_int_equal(total_of(table, i == 0 ? GW_TABLE_ROWS : GW_TABLE_CANDIDATES),
                         FILLING * BATCH);
        assert_int_equal(total_of(table, GW_TABLE_EVICTED),
                         i == 0 ? (PUSHES - FILLING) * BATCH : 0);
        assert_ok(gw_table_destroy(table));
    }
}

/* Each old row has a time of its own, and a reply has room for about thirty. */
static void victims_are_chosen_over_many_rounds(void **state)
{
    const size_t old = 70 * (size_t)world_size;
    gw_text options = {0};

    gw_text_add(&options, "capacity=%zu, init=zero, lr=1, chunk=1KiB", old + 10);
    gw_table *table = open_table(*state, 1, options.chars);
    for (uint64_t key = 0; key < old + 5; key++)
        assert_ok(push(table, key, 1));
    assert_in_range(rounds_of_push(*state, table, 1000, old + 5), 4, 8);
    assert_int_equal(sum_of(table, 0, old), 0);
    assert_int_equal(sum_of(table, old, 5), 5);
    assert_ok(gw_table_destroy(table));
}

/* One insert gives all rows one time. */
static void the_shards_lose_equally_old_rows_at_one_pace(void **state)
{
    gw_table *table = open_table(*state, 1, "capacity=12000");
    const uint64_t share = MOST_KEYS / (uint64_t)world_size;

    assert_ok(gw_table_insert(table, keys, list_keys(0, MOST_KEYS), values));
    assert_ok(push(table, MOST_KEYS, MOST_KEYS / 2));
    assert_in_range(stat_of(table, GW_TABLE_ROWS), share * 8 / 10, share * 12 / 10);
    assert_int_equal(size_of(table), MOST_KEYS);

    assert_ok(gw_table_erase(table, keys, list_keys(0, MOST_KEYS)));
    assert_ok(gw_table_erase(table, keys, list_keys(MOST_KEYS, MOST_KEYS)));
    assert_int_equal(stat_of(table, GW_TABLE_BYTES), 0);
    assert_ok(gw_table_destroy(table));
}

/* Push n names the keys from 100n to 100n + 199, so a row is evicted with the value 2. */
static void requests_in_flight_evict_in_their_order(void **state)
{
    enum {
        PUSHES = 12,
        STEP = 100,
        BATCH = 2 * STEP,
        KEYS = (PUSHES + 1) * STEP
    };
    static float pulled[PUSHES][KEYS];
    gw_request *requests[PUSHES][2];
    gw_table *table =
        open_table(*state, 1, "capacity=300, init=zero, lr=1, chunk=256B, staleness=2");
    const size_t count = list_keys(0, KEYS) > 0 ? BATCH : 0;

    for (size_t n = 0; n < PUSHES; n++) {
        assert_ok(gw_table_ipush(table, keys + n * STEP, count, values, &requests[n][0]));
        assert_ok(gw_table_ipull(table, keys, KEYS, pulled[n], &requests[n][1]));
    }
    for (size_t n = 0; n < PUSHES; n++) {
        assert_ok(gw_request_wait(&requests[n][0]));
        assert_ok(gw_request_wait(&requests[n][1]));
        /* Pull n has seen push n - 2, and perhaps the next two. Push b + 2 evicts block b. */
        for (size_t key = STEP, block; (block = key / STEP) <= PUSHES; key++)
            assert_in_range(pulled[n][key], block + 1 == n,
                            block + 4 <= n || block > n + 1 ? 0 : 2);
    }
    assert_int_equal(size_of(table), 300);
    assert_int_equal(sum_of(table, KEYS - 300, 300), 2 * 200 + 100);
    assert_ok(gw_table_destroy(table));
}

/* Checkpoints */

/* The model never stops. It drops its times where the table has no capacity. */
static void a_resumed_table_evicts_as_one_that_ran_on(void **state)
{
    const struct {
        int ranks;
        size_t capacity;
    } runs[] = {{3, 200}, {3, 200}, {5, 200}, {1, 60}, {4, 300}, {2, 0}, {3, 1000}, {2, 90}};
    model *m = model_make((model_case){3, "optimizer=adagrad, admit=2"}, 8);

    (void)state;
    for (size_t i = 0; i < LENGTH(runs); i++) {
        crew c = open_crew(GW_MIN(runs[i].ranks, world_size));
        const int calls = runs[i].capacity > 0 ? 25 : 0;
        gw_text options = {0};

        gw_text_add(&options, "optimizer=adagrad, admit=2, chunk=1KiB, memory=256KiB");
        if ((m->options.capacity = runs[i].capacity) > 0)
            gw_text_add(&options, ", capacity=%zu", runs[i].capacity);
        for (size_t id = 0; runs[i].capacity == 0 && id < MODEL_KEYS; id++)
            m->entries[id].time = 0;
        m->evicted = 0;
        model_evict(m);

        uint64_t evicted = 0;
        if (c.engine != NULL) {
            gw_table *table = open_table(c.engine, m->dim, options.chars);
            if (i > 0)
                assert_ok(gw_table_load(table, path));
            assert_table_is(table, m);
            play(table, m, c.ranks, calls);
            assert_table_is(table, m);
            assert_ok(gw_table_save(table, path));
            evicted = stat_of(table, GW_TABLE_EVICTED);
            assert_ok(gw_table_destroy(table));
        }
        for (int call = 0; c.engine == NULL && call < calls; call++)
            model_step(m, c.ranks);
        close_crew(&c);
        MPI_Allreduce(MPI_IN_PLACE, &evicted, 1, MPI_UINT64_T, MPI_SUM, MPI_COMM_WORLD);
        assert_int_equal(evicted, m->evicted);
    }
    assert_true(m->evicted > 0);
    free(m);
}

static void a_file_without_times_must_fit_and_is_older_than_any_push(void **state)
{
    gw_table *unbounded = open_table(*state, 1, "init=zero, lr=1, capacity=none");
    gw_table *small = open_table(*state, 1, "capacity=99, init=zero, lr=1");
    gw_table *table = open_table(*state, 1, "capacity=100, lr=1");

    assert_ok(push(unbounded, 0, 100));
    assert_ok(gw_table_save(unbounded, path));
    assert_ok(push(small, 500, 10));
    assert_fails(gw_table_load(small, path), GW_ERR_MISMATCH,
                 "the file has 100 rows, but the table's capacity is 99");
    assert_int_equal(sum_of(small, 500, 10), 10);

    assert_ok(gw_table_load(table, path));
    assert_ok(push(table, 100, 40));
    assert_ok(push(table, 140, 40));
    assert_int_equal(sum_of(table, 0, 100), 20);
    assert_int_equal(sum_of(table, 100, 80), 80);
    assert_ok(gw_table_destroy(unbounded));
    assert_ok(gw_table_destroy(small));
    assert_ok(gw_table_destroy(table));
}

int test_capacity(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_least_recently_pushed_rows_go_and_come_back_new),
        cmocka_unit_test(a_refused_push_neither_evicts_nor_renews),
        cmocka_unit_test(the_ranks_must_agree_on_a_valid_capacity),
        cmocka_unit_test(a_stream_of_new_keys_takes_bounded_memory_and_one_round_a_push),
        cmocka_unit_test(victims_are_chosen_over_many_rounds),
        cmocka_unit_test(the_shards_lose_equally_old_rows_at_one_pace),
        cmocka_unit_test(requests_in_flight_evict_in_their_order),
        cmocka_unit_test(a_resumed_table_evicts_as_one_that_ran_on),
        cmocka_unit_test(a_file_without_times_must_fit_and_is_older_than_any_push),
    };
    return cmocka_run_group_tests(tests, set_up, tear_down);
}
