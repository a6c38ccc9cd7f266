/* Bad input fails on every rank, changes nothing, and leaves the table usable. */
#include "tests/table/calls.h"

#include <float.h>

static bool is_last(void)
{
    return world_rank == world_size - 1;
}

static void ranks_must_agree_at_creation(void **state)
{
    gw_engine *e = *state;
    gw_table *t = NULL;

    assert_fails(gw_table_create(e, is_last() ? "b" : "a", 4, NULL, &t), GW_ERR_MISMATCH,
                 "name: rank 0 has \"a\"");
    assert_fails(gw_table_create(e, "a", 4 + is_last(), NULL, &t), GW_ERR_MISMATCH,
                 "dim: rank 0 has 4");
    assert_fails(gw_table_create(e, "a", 4, is_last() ? "seed=1" : NULL, &t), GW_ERR_MISMATCH,
                 "seed: rank 0 has 0");
    assert_fails(gw_table_create(e, "a", 4, is_last() ? "lr=0,1" : NULL, &t), GW_ERR_OPTION,
                 "comma");
    assert_fails(gw_table_create(e, "a", 4, "codec=1bit", &t), GW_ERR_OPTION, "not 1bit");
    assert_fails(gw_table_create(e, "a", 4, "op=max", &t), GW_ERR_OPTION, "sum or mean, not max");
    assert_fails(gw_table_create(e, "a", 4, is_last() ? "op=mean" : NULL, &t), GW_ERR_MISMATCH,
                 "op: rank 0 has sum");
    assert_fails(gw_table_create(e, "a", 4, "ratio=0.1", &t), GW_ERR_OPTION, "not to a table");
    assert_fails(gw_table_create(e, "a", is_last() ? 0 : 4, NULL, &t), GW_ERR_ARGUMENT, "dim is 0");
    assert_fails(gw_table_create(e, "a", SIZE_MAX, NULL, &t), GW_ERR_ARGUMENT, "dim is");
    assert_fails(gw_table_create(e, is_last() ? NULL : "a", 4, NULL, &t), GW_ERR_ARGUMENT, "name");
    assert_fails(gw_table_create(e, "a", 4, NULL, is_last() ? NULL : &t), GW_ERR_ARGUMENT, "NULL");
    assert_fails(gw_table_create(NULL, "a", 4, NULL, &t), GW_ERR_ARGUMENT, "engine is NULL");
    assert_fails(gw_table_create(e, "a", 4, "device=tpu", &t), GW_ERR_OPTION, "host, cuda");
    assert_null(t);
    assert_fails(gw_table_pull(NULL, NULL, 0, NULL), GW_ERR_ARGUMENT, "table is NULL");
    assert_ok(gw_table_destroy(NULL));
}

enum {
    COUNT = 400,
    DIM = 5
};

/* A table in use, and a batch for it that takes several rounds and has new keys too. */
typedef struct scene {
    model *model;
    gw_table *table;
    uint64_t keys[COUNT];
    float values[COUNT * DIM];
} scene;

static void open_scene(scene *s, gw_engine *engine, const char *options)
{
    s->model = model_make((model_case){DIM, options}, 3);
    s->table = open_table(engine, DIM, options);
    play(s->table, s->model, world_size, 10);
    for (size_t i = 0; i < LENGTH(s->values); i++) {
        s->keys[i / DIM] = model_key(i / DIM);
        s->values[i] = 1;
    }
}

/* Playing on shows that the optimizer's state and the counts of candidates are intact too. */
static void close_unchanged(scene *s)
{
    assert_table_is(s->table, s->model);
    play(s->table, s->model, world_size, 10);
    assert_table_is(s->table, s->model);
    assert_ok(gw_table_destroy(s->table));
    free(s->model);
}

static void one_ranks_mistake_reaches_all(void **state)
{
    scene s;
    open_scene(&s, *state, "chunk=512B");
    gw_table *t = s.table;
    float *values = is_last() ? NULL : s.values;
    uint64_t size = 0;

    assert_fails(gw_table_pull(t, s.keys, COUNT, values), GW_ERR_ARGUMENT, "rows is NULL");
    for (size_t i = 0; i < LENGTH(s.values); i++)
        assert_true(s.values[i] == 1);
    assert_fails(gw_table_push(t, s.keys, COUNT, values), GW_ERR_ARGUMENT,
                 "gw_table_push \"words\": on rank");
    assert_fails(gw_table_erase(t, is_last() ? NULL : s.keys, COUNT), GW_ERR_ARGUMENT, "keys");
    assert_fails(gw_table_insert(t, s.keys, is_last() ? SIZE_MAX : COUNT, s.values),
                 GW_ERR_ARGUMENT, "the most is");
    assert_fails(gw_table_size(t, is_last() ? NULL : &size), GW_ERR_ARGUMENT, "rows is NULL");
    assert_fails(is_last() ? gw_table_pull(t, s.keys, COUNT, s.values)
                           : gw_table_push(t, s.keys, COUNT, s.values),
                 GW_ERR_MISMATCH, "the call: rank 0 has gw_table_push");

    assert_fails(gw_table_set_learning_rate(t, NAN), GW_ERR_ARGUMENT, "lr is");
    assert_ok(gw_table_set_learning_rate(t, is_last() ? 1 : 0.5));
    assert_fails(gw_table_push(t, s.keys, COUNT, s.values), GW_ERR_MISMATCH, "lr: rank 0 has 0.5");
    assert_ok(gw_table_set_learning_rate(t, 0.05));
    close_unchanged(&s);
}

static void nothing_that_is_not_finite_gets_in(void **state)
{
    const char *const options[] = {"chunk=512B, optimizer=adagrad, admit=2", "codec=8bit"};

    for (size_t i = 0; i < LENGTH(options); i++) {
        scene s;
        open_scene(&s, *state, options[i]);
        float *last = &s.values[COUNT * DIM - 1];

        *last = world_rank == 1 ? NAN : 1;
        assert_fails(gw_table_push(s.table, s.keys, COUNT, s.values), GW_ERR_NONFINITE,
                     "key 133 from rank 1 hold a NaN");
        *last = world_rank == 0 ? -INFINITY : 1;
        assert_fails(gw_table_push(s.table, s.keys, COUNT, s.values), GW_ERR_NONFINITE, "rank 0 h");
        assert_fails(gw_table_insert(s.table, s.keys, COUNT, s.values), GW_ERR_NONFINITE,
                     "row of key 133 from rank 0");
        *last = FLT_MAX;
        assert_fails(gw_table_push(s.table, s.keys, COUNT, s.values), GW_ERR_NONFINITE,
                     "key 133 overflow when summed over the ranks");
        s.keys[0] = s.keys[COUNT - 1];
        s.values[DIM - 1] = FLT_MAX;
        assert_fails(gw_table_push(s.table, s.keys, world_rank == 1 ? COUNT : 0, s.values),
                     GW_ERR_NONFINITE, "from rank 1 hold a NaN or an infinity, or overflow");
        close_unchanged(&s);
    }
}

static void neither_a_step_nor_a_code_may_overflow(void **state)
{
    const char *const cases[][2] = {{"lr=100", "in the row of key 0"},
                                    {"optimizer=adagrad", "in the state of key 0"},
                                    {"codec=fp16", "overflow when summed and coded"}};

    for (size_t i = 0; i < LENGTH(cases); i++) {
        scene s;
        open_scene(&s, *state, cases[i][0]);
        s.values[0] = 1e37F;
        assert_fails(gw_table_push(s.table, s.keys, COUNT, s.values), GW_ERR_NONFINITE,
                     cases[i][1]);
        close_unchanged(&s);
    }
}

/* Pushes new keys, and key 0 with them, until that is refused. Returns the first key left out. */
static uint64_t fill(gw_table *table, uint64_t *keys, size_t count, const float *grads)
{
    for (uint64_t next = 1;; next += count - 1) {
        for (size_t i = 0; i < count; i++)
            keys[i] = i > 0 ? next + i - 1 : 0;
        const gw_status status = gw_table_push(table, keys, count, grads);
        if (status != GW_OK) {
            assert_fails(status, GW_ERR_MEMORY, "its memory limit");
            return next;
        }
    }
}

static void a_full_table_refuses_whole_pushes_until_keys_are_erased(void **state)
{
    scene s;
    gw_table *table = open_table(*state, DIM, "memory=32KiB, init=zero, lr=1");
    uint64_t old[3 * COUNT];
    float rows[COUNT * DIM];

    for (size_t i = 0; i < LENGTH(s.values); i++)
        s.values[i] = 1;
    const uint64_t held = fill(table, s.keys, COUNT, s.values);
    const uint64_t pushes = (held - 1) / (COUNT - 1);
    assert_int_equal(size_of(table), held);
    assert_ok(gw_table_pull(table, s.keys, COUNT, rows));
    for (size_t i = 0; i < LENGTH(rows); i++)
        assert_true(rows[i] == (i < DIM ? -(float)pushes * (float)world_size : 0));

    assert_fails(gw_table_insert(table, s.keys, COUNT, s.values), GW_ERR_MEMORY, "limit");
    assert_ok(gw_table_push(table, s.keys, 1, s.values));
    for (size_t i = 0; i < LENGTH(old); i++)
        old[i] = i + 1;
    assert_ok(gw_table_erase(table, old, LENGTH(old)));
    assert_ok(gw_table_push(table, s.keys, COUNT, s.values));
    assert_in_range(stat_of(table, GW_TABLE_PEAK_BYTES), 24 << 10, 32 << 10);
    assert_ok(gw_table_destroy(table));
}

static void the_limit_covers_index_state_and_candidates(void **state)
{
    enum {
        BATCH = 50000,
        LIMIT = 64 << 20,
        RECORD = 8 + 4 * DIM + 4
    };
    static uint64_t keys[BATCH];
    static const float grads[BATCH * DIM];
    crew one = open_crew(1);

    (void)state;
    if (one.engine != NULL) {
        gw_table *table = open_table(one.engine, DIM, "memory=64MiB, optimizer=adagrad");
        const uint64_t held = fill(table, keys, BATCH, grads);
        /* An index takes at least five bytes a key. */
        assert_in_range(held, LIMIT / (RECORD + 10), LIMIT / (RECORD + 5));
        assert_in_range(stat_of(table, GW_TABLE_PEAK_BYTES), held * (RECORD + 5), LIMIT);
        assert_ok(gw_table_destroy(table));

        table = open_table(one.engine, DIM, "memory=1MiB, admit=1000");
        const uint64_t counted = fill(table, keys, 1000, grads);
        assert_int_equal(stat_of(table, GW_TABLE_CANDIDATES), counted);
        assert_int_equal(size_of(table), 0);
        assert_in_range(stat_of(table, GW_TABLE_PEAK_BYTES), 900 << 10, 1 << 20);
        assert_ok(gw_table_destroy(table));
    }
    close_crew(&one);
}

static void a_missing_rank_times_out(void **state)
{
    gw_engine *engine = world_engine(NULL);
    gw_table *table = NULL;
    const uint64_t key = 1;
    float row = 0;

    (void)state;
    assert_ok(gw_table_create(engine, "words", 1, world_rank == 0 ? "timeout=2s" : "", &table));
    if (!is_last())
        assert_fails(gw_table_pull(table, &key, 1, &row), GW_ERR_TIMEOUT,
                     "gw_table_pull \"words\", waiting for rank");
    meet(MPI_COMM_WORLD);
    assert_int_not_equal(gw_table_push(table, &key, 1, &row), GW_OK);
    assert_ok(gw_table_destroy(table));
    assert_ok(gw_engine_destroy(engine));
}

static void an_export_reports_the_push_that_it_lost(void **state)
{
    gw_engine *engine = world_engine(NULL);
    gw_table *table = NULL;
    gw_request *request = NULL;
    const uint64_t key = 1;
    const float grad = 1;
    size_t count = 0;

    (void)state;
    assert_ok(gw_table_create(engine, "words", 1, "timeout=1s", &table));
    if (!is_last()) {
        assert_ok(gw_table_ipush(table, &key, 1, &grad, &request));
        assert_fails(gw_table_export(table, 0, 1, NULL, NULL, &count), GW_ERR_STATE, "timed out");
        assert_int_equal(gw_request_wait(&request), GW_ERR_TIMEOUT);
        assert_ok(gw_table_export(table, 0, 1, NULL, NULL, &count));
    }
    meet(MPI_COMM_WORLD);
    assert_int_not_equal(gw_table_push(table, &key, 1, &grad), GW_OK);
    assert_ok(gw_table_destroy(table));
    assert_ok(gw_engine_destroy(engine));
}

static void a_rank_that_leaves_early_is_named(void **state)
{
    gw_engine *engine = world_engine(NULL);
    gw_table *table = open_table(engine, 1, NULL);

    (void)state;
    assert_fails(is_last() ? gw_table_destroy(table) : gw_table_push(table, NULL, 0, NULL),
                 GW_ERR_MISMATCH, "has gw_table_destroy");
    if (!is_last()) {
        assert_int_not_equal(gw_table_push(table, NULL, 0, NULL), GW_OK);
        assert_ok(gw_table_destroy(table));
    }
    assert_ok(gw_engine_destroy(engine));
}

int test_refusals(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(ranks_must_agree_at_creation),
        cmocka_unit_test(one_ranks_mistake_reaches_all),
        cmocka_unit_test(nothing_that_is_not_finite_gets_in),
        cmocka_unit_test(neither_a_step_nor_a_code_may_overflow),
        cmocka_unit_test(a_full_table_refuses_whole_pushes_until_keys_are_erased),
        cmocka_unit_test(the_limit_covers_index_state_and_candidates),
        cmocka_unit_test(a_missing_rank_times_out),
        cmocka_unit_test(an_export_reports_the_push_that_it_lost),
        cmocka_unit_test(a_rank_that_leaves_early_is_named),
    };
    return cmocka_run_group_tests(tests, open_engine, close_engine);
}
