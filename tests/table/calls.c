/* A table's blocking calls, when all goes well. */
#include "tests/table/calls.h"

crew open_crew(int ranks)
{
    crew c = {ranks};

    MPI_Comm_split(MPI_COMM_WORLD, world_rank < ranks ? 0 : MPI_UNDEFINED, 0, &c.comm);
    if (c.comm != MPI_COMM_NULL)
        assert_ok(gw_engine_create(c.comm, NULL, &c.engine));
    return c;
}

void close_crew(crew *c)
{
    assert_ok(gw_engine_destroy(c->engine));
    if (c->comm != MPI_COMM_NULL)
        MPI_Comm_free(&c->comm);
    meet(MPI_COMM_WORLD);
}

gw_table *open_table(gw_engine *engine, size_t dim, const char *options)
{
    gw_table *table = NULL;
    assert_ok(gw_table_create(engine, "words", dim, options, &table));
    return table;
}

uint64_t size_of(gw_table *table)
{
    uint64_t rows = 0;
    assert_ok(gw_table_size(table, &rows));
    return rows;
}

uint64_t stat_of(gw_table *table, gw_table_stat counter)
{
    uint64_t value = 0;
    assert_ok(gw_table_counter(table, counter, &value));
    return value;
}

void play(gw_table *table, model *m, int ranks, int calls)
{
    static model_batch given;

    for (int i = 0; i < calls; i++) {
        model_step(m, ranks);
        const model_batch *b = &m->batches[world_rank];
        given = *b;
        if (m->op == GW_TABLE_OP_PULL) {
            memset(given.values, 0xff, b->count * m->dim * sizeof(float));
            assert_ok(gw_table_pull(table, given.keys, b->count, given.values));
        } else if (m->op == GW_TABLE_OP_ERASE) {
            assert_ok(gw_table_erase(table, given.keys, b->count));
        } else {
            const gw_status status = (m->op == GW_TABLE_OP_PUSH ? gw_table_push : gw_table_insert)(
                table, given.keys, b->count, given.values);
            if (m->refused)
                assert_fails(status, GW_ERR_ARGUMENT, "the table's capacity is");
            else
                assert_ok(status);
        }
        /* A pull has filled its rows and no more, and no call has changed anything else. */
        assert_memory_equal(&given, b, sizeof given);
    }
}

void assert_table_is(gw_table *table, const model *m)
{
    static uint64_t keys[MODEL_KEYS];
    static float rows[MODEL_KEYS * MODEL_DIM], expected[MODEL_KEYS * MODEL_DIM];

    for (size_t id = 0; id < MODEL_KEYS; id++) {
        keys[id] = model_key(id);
        model_read(m, id, expected + id * m->dim);
    }
    assert_ok(gw_table_pull(table, keys, MODEL_KEYS, rows));
    assert_memory_equal(rows, expected, MODEL_KEYS * m->dim * sizeof(float));
    assert_int_equal(size_of(table), model_rows(m));
}

/* Over all ranks, the shards hold each row of the model once. */
static void assert_exports(gw_table *table, const model *m, MPI_Comm comm)
{
    uint64_t keys[7];
    float rows[LENGTH(keys) * MODEL_DIM];
    int seen[MODEL_KEYS] = {0};
    size_t count = 1;

    for (uint64_t first = 0; count > 0; first += count) {
        assert_ok(gw_table_export(table, first, LENGTH(keys), keys, rows, &count));
        for (size_t i = 0; i < count * MODEL_KEYS; i++) {
            const size_t k = i / MODEL_KEYS, id = i % MODEL_KEYS;
            if (model_key(id) != keys[k])
                continue;
            assert_memory_equal(rows + k * m->dim, m->entries[id].row, m->dim * sizeof(float));
            seen[id]++;
        }
    }
    MPI_Allreduce(MPI_IN_PLACE, seen, MODEL_KEYS, MPI_INT, MPI_SUM, comm);
    for (size_t id = 0; id < MODEL_KEYS; id++)
        assert_int_equal(seen[id], m->entries[id].has_row);
    assert_ok(gw_table_export(table, UINT64_MAX, 1, NULL, NULL, &count));
    assert_int_equal(count, 0);
}

static void matches_a_serial_dictionary(void **state)
{
    (void)state;
    for (int ranks = 1; ranks <= world_size; ranks++) {
        crew c = open_crew(ranks);
        for (size_t i = 0; c.engine != NULL && i < model_case_count; i++) {
            model *m = model_make(model_cases[i], (uint32_t)(world_size * 100 + ranks));
            gw_table *table = open_table(c.engine, m->dim, model_cases[i].options);
            play(table, m, ranks, 40);
            assert_table_is(table, m);
            assert_exports(table, m, c.comm);
            assert_ok(gw_table_destroy(table));
            free(m);
        }
        close_crew(&c);
    }
}

static void no_key_is_reserved(void **state)
{
    const uint64_t keys[] = {0, UINT64_MAX, UINT64_MAX - 1};
    const float grads[] = {1, 2, 3};
    float rows[3];
    gw_table *table = open_table(*state, 1, "init=zero, lr=1");

    assert_ok(gw_table_push(table, keys, 3, grads));
    assert_ok(gw_table_pull(table, keys, 3, rows));
    for (int i = 0; i < 3; i++)
        assert_true(rows[i] == -(float)world_size * grads[i]);
    assert_int_equal(size_of(table), 3);
    assert_ok(gw_table_destroy(table));
}

/* One rank brings them all, which takes many rounds of the default size. */
static void multiples_of_the_rank_count_spread_evenly(void **state)
{
    enum {
        KEYS = 150000
    };
    static uint64_t keys[KEYS];
    static float values[KEYS], rows[KEYS];
    gw_table *table = open_table(*state, 1, NULL);
    const uint64_t plan_bytes = counter_of(*state, GW_ENGINE_PLAN_BYTES);

    for (size_t i = 0; i < KEYS; i++) {
        keys[i] = i * (size_t)world_size;
        values[i] = (float)i;
    }
    assert_ok(gw_table_insert(table, keys, world_rank == 1 ? KEYS : 0, values));
    assert_ok(gw_table_pull(table, keys, world_rank == 0 ? KEYS : 0, rows));
    if (world_rank == 0)
        assert_memory_equal(rows, values, sizeof rows);
    assert_int_equal(counter_of(*state, GW_ENGINE_PLAN_BYTES), plan_bytes);

    double extremes[] = {(double)stat_of(table, GW_TABLE_ROWS), 0};
    extremes[1] = -extremes[0];
    MPI_Allreduce(MPI_IN_PLACE, extremes, 2, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    assert_true(extremes[0] <= 1.05 * -extremes[1]);
    assert_ok(gw_table_destroy(table));
}

static void duplicates_travel_once_in_one_round_trip(void **state)
{
    enum {
        COUNT = 5000,
        DIM = 64
    };
    static uint64_t keys[COUNT];
    static float rows[COUNT * DIM];
    gw_table *table = open_table(*state, DIM, NULL);
    const uint64_t messages = counter_of(*state, GW_ENGINE_MESSAGES_SENT);
    const uint64_t bytes = counter_of(*state, GW_ENGINE_BYTES_SENT);
    const uint64_t peers = (uint64_t)world_size - 1;

    assert_ok(gw_table_pull(table, keys, COUNT, rows));
    assert_ok(gw_table_push(table, keys, COUNT, rows));
    assert_int_equal(counter_of(*state, GW_ENGINE_MESSAGES_SENT) - messages, 4 * peers);
    assert_in_range(counter_of(*state, GW_ENGINE_BYTES_SENT) - bytes, 1, peers * 3 * DIM * 4);
    assert_ok(gw_table_destroy(table));
}

/* Returns how many messages all ranks have sent for the calls. */
static uint64_t play_and_count(gw_engine *engine, const char *options, int calls)
{
    model *m = model_make((model_case){5, options}, 6);
    gw_table *table = open_table(engine, m->dim, options);
    uint64_t messages = counter_of(engine, GW_ENGINE_MESSAGES_SENT);

    play(table, m, world_size, calls);
    assert_table_is(table, m);
    messages = counter_of(engine, GW_ENGINE_MESSAGES_SENT) - messages;
    MPI_Allreduce(MPI_IN_PLACE, &messages, 1, MPI_UINT64_T, MPI_SUM, MPI_COMM_WORLD);
    assert_ok(gw_table_destroy(table));
    free(m);
    return messages;
}

/* Of eight GPUs, the fifth has a link to only one of the first four. */
static void relays_carry_many_rounds(void **state)
{
    enum {
        CALLS = 15
    };
    const uint64_t pairs = (uint64_t)world_size * (uint64_t)(world_size - 1);
    uint64_t detours = 0;

    (void)state;
    if (world_size < 5)
        skip();
    gw_engine *engine = world_engine("topology='" SOURCE_DIR "/tests/topology/eight_gpus.xml'");
    for (int from = 0; from < world_size; from++)
        for (int to = 0; to < world_size; to++)
            detours += gw_topology_relay(gw_engine_topology(engine), from, to) >= 0;
    assert_true(detours > 0);

    /* A round is a request and a reply for each pair, and a detour sends both twice. */
    const uint64_t rounds = play_and_count(engine, "chunk=256B, relay=off", CALLS) / (2 * pairs);
    assert_true(rounds > (uint64_t)4 * CALLS);
    assert_int_equal(play_and_count(engine, "chunk=256B, relay=on", CALLS),
                     rounds * 2 * (pairs + detours));
    assert_ok(gw_engine_destroy(engine));
}

static void a_row_may_be_larger_than_a_message_or_a_page(void **state)
{
    enum {
        DIM = 9001
    };
    static float grads[3 * DIM], rows[3 * DIM];
    const uint64_t keys[] = {1, 2, 3};
    gw_table *table = open_table(*state, DIM, "init=zero, lr=1, chunk=1KiB, memory=1MiB");

    for (size_t i = 0; i < LENGTH(grads); i++)
        grads[i] = (float)i;
    assert_ok(gw_table_push(table, keys, 3, grads));
    assert_ok(gw_table_pull(table, keys, 3, rows));
    for (size_t i = 0; i < LENGTH(grads); i++)
        assert_true(rows[i] == -(float)world_size * grads[i]);
    assert_ok(gw_table_destroy(table));
}

/* A row is what it was told: its key, the step, the rate and the sum of its gradients so far. */
static int record(const gw_table_update *u, void *context)
{
    for (size_t k = 0; k < u->count; k++) {
        float *row = u->rows + k * u->dim;
        row[0] = (float)u->keys[k];
        row[1] = (float)(10 * u->push + u->step);
        row[2] = (float)u->lr;
        row[3] = u->state[k * u->state_dim + 1] += u->grads[k * u->dim];
    }
    return *(const int *)context;
}

static void the_callers_optimizer_steps_once_for_each_key(void **state)
{
    const uint64_t keys[] = {7, 9, 7};
    const float grads[12] = {[0] = 1, [4] = 10, [8] = 100};
    const float ranks = (float)world_size;
    const float expected[] = {7, 21, 0.25F, 202 * ranks, 9, 21, 0.25F, 20 * ranks};
    float rows[8];
    int result = 0;
    gw_table *table = open_table(*state, 4, NULL);

    assert_fails(gw_table_set_optimizer(table, 2 + (world_rank == 1), record, &result),
                 GW_ERR_MISMATCH, "state_dim: rank 0 has 2, rank 1 has 3");
    assert_fails(gw_table_set_optimizer(table, 2, NULL, NULL), GW_ERR_ARGUMENT, "function is NULL");
    assert_fails(gw_table_set_optimizer(table, SIZE_MAX, record, NULL), GW_ERR_ARGUMENT,
                 "state_dim");
    assert_ok(gw_table_set_optimizer(table, 2, record, &result));
    assert_ok(gw_table_push(table, keys, 3, grads));
    assert_fails(gw_table_set_optimizer(table, 2, record, &result), GW_ERR_STATE, "has rows");

    result = 42;
    assert_fails(gw_table_push(table, keys, 3, grads), GW_ERR_KERNEL, "optimizer returned 42");
    result = 0;
    assert_ok(gw_table_set_learning_rate(table, 0.25));
    assert_ok(gw_table_push(table, keys, 3, grads));
    assert_ok(gw_table_pull(table, keys, 2, rows));
    assert_memory_equal(rows, expected, sizeof rows);
    assert_int_equal(stat_of(table, GW_TABLE_PUSHES), 2);
    assert_ok(gw_table_destroy(table));
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(matches_a_serial_dictionary),
        cmocka_unit_test(no_key_is_reserved),
        cmocka_unit_test(multiples_of_the_rank_count_spread_evenly),
        cmocka_unit_test(duplicates_travel_once_in_one_round_trip),
        cmocka_unit_test(relays_carry_many_rounds),
        cmocka_unit_test(a_row_may_be_larger_than_a_message_or_a_page),
        cmocka_unit_test(the_callers_optimizer_steps_once_for_each_key),
    };

    harness_start(argc, argv);
    int failures = cmocka_run_group_tests(tests, open_engine, close_engine);
    failures += test_refusals();
    failures += test_requests();
    failures += test_files();
    failures += test_capacity();
    return harness_finish(failures);
}
