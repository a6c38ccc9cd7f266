/* A table's checkpoints. tests/checkpoint has the container's own tests. */
#include "tests/table/calls.h"

#include <stdio.h>
#include <unistd.h>

static char folder[] = "/tmp/gradweave-table-XXXXXX";
static char path[sizeof folder + 16];

static const model_case rich = {5, "optimizer=adagrad, admit=2, memory=256KiB"};

static int open_folder(void **state)
{
    if (world_rank == 0)
        assert_non_null(mkdtemp(folder));
    MPI_Bcast(folder, sizeof folder, MPI_CHAR, 0, MPI_COMM_WORLD);
    snprintf(path, sizeof path, "%s/words", folder);
    return open_engine(state);
}

static int close_folder(void **state)
{
    if (world_rank == 0)
        assert_true(unlink(path) == 0 && rmdir(folder) == 0);
    return close_engine(state);
}

/* The model never stops, so it shows rows, optimizer state and counts to be carried over. */
static void training_resumes_on_any_number_of_ranks(void **state)
{
    const int crews[] = {4, 3, 1, 5};
    model *m = model_make(rich, 4);
    uint64_t pushes = 0;

    (void)state;
    for (size_t i = 0; i < LENGTH(crews); i++) {
        crew c = open_crew(GW_MIN(crews[i], world_size));
        if (c.engine != NULL) {
            gw_table *table = open_table(c.engine, rich.dim, rich.options);
            if (i > 0)
                assert_ok(gw_table_load(table, path));
            assert_int_equal(stat_of(table, GW_TABLE_PUSHES), pushes);
            assert_table_is(table, m);
            play(table, m, c.ranks, 20);
            assert_table_is(table, m);
            assert_ok(gw_table_save(table, path));
            pushes = stat_of(table, GW_TABLE_PUSHES);
            assert_ok(gw_table_destroy(table));
        }
        for (int call = 0; c.engine == NULL && call < 20; call++)
            model_step(m, c.ranks);
        close_crew(&c);
        MPI_Bcast(&pushes, 1, MPI_UINT64_T, 0, MPI_COMM_WORLD);
    }
    assert_true(pushes > 0 && model_candidates(m) > 0);
    free(m);
}

/* Gives every rank of the job the states of the first `ranks`. Others have no table. */
static void share_states(gw_table *table, int ranks, void **states, size_t *bytes)
{
    for (int r = 0; r < ranks; r++) {
        if (r == world_rank)
            assert_ok(gw_table_export_state(table, NULL, 0, &bytes[r]));
        MPI_Bcast(&bytes[r], sizeof *bytes, MPI_BYTE, r, MPI_COMM_WORLD);
        free(states[r]);
        assert_non_null(states[r] = malloc(bytes[r]));
        if (r == world_rank)
            assert_ok(gw_table_export_state(table, states[r], bytes[r], &bytes[r]));
        MPI_Bcast(states[r], (int)bytes[r], MPI_BYTE, r, MPI_COMM_WORLD);
    }
}

static void exported_states_resume_on_any_number_of_ranks(void **state)
{
    const int crews[] = {4, 3, 1, 5, 2};
    model *m = model_make(rich, 4);
    void *states[5] = {0};
    size_t bytes[5] = {0};
    int saved = 0;

    (void)state;
    for (size_t i = 0; i < LENGTH(crews); i++) {
        crew c = open_crew(GW_MIN(crews[i], world_size));
        gw_table *table = c.engine != NULL ? open_table(c.engine, rich.dim, rich.options) : NULL;
        if (table != NULL && saved > 0) {
            /* Each rank brings those from its own number on, so most come several times. */
            const int first = GW_MIN(world_rank, saved - 1);
            assert_ok(gw_table_import_state(table, (const void *const *)&states[first],
                                            &bytes[first], (size_t)(saved - first)));
            assert_table_is(table, m);
        }
        if (table != NULL)
            play(table, m, c.ranks, 20);
        for (int call = 0; table == NULL && call < 20; call++)
            model_step(m, c.ranks);
        share_states(table, saved = c.ranks, states, bytes);
        assert_ok(gw_table_destroy(table));
        close_crew(&c);
    }
    for (size_t r = 0; r < LENGTH(states); r++)
        free(states[r]);
    free(m);
}

static void an_import_that_would_lose_rows_changes_nothing(void **state)
{
    gw_table *table = open_table(*state, rich.dim, rich.options);
    model *m = model_make(rich, 4);
    void *early[5] = {0}, *late[5] = {0};
    size_t early_bytes[5] = {0}, late_bytes[5] = {0}, bytes = 0;
    const bool is_last = world_rank == world_size - 1;

    share_states(table, world_size, early, early_bytes);
    play(table, m, world_size, 20);
    share_states(table, world_size, late, late_bytes);
    const void *first = late[0], *own = late[world_rank];
    const void *mixed = is_last ? early[world_rank] : own;

    assert_fails(gw_table_export_state(table, &bytes, 1, &bytes), GW_ERR_ARGUMENT, "room for 1");
    assert_fails(gw_table_import_state(table, &first, late_bytes, 1), GW_ERR_MISMATCH,
                 "no rank has shard 1");
    assert_fails(
        gw_table_import_state(table, &mixed, &(is_last ? early_bytes : late_bytes)[world_rank], 1),
        GW_ERR_MISMATCH, "not exported together");
    assert_fails(gw_table_import_state(table, &own, &bytes, !is_last), GW_ERR_ARGUMENT, "empty");
    ((char *)late[world_size - 1])[late_bytes[world_size - 1] - 1] ^= 1;
    assert_fails(gw_table_import_state(table, &own, &bytes, 1), GW_ERR_FORMAT, "checksum");
    assert_table_is(table, m);

    assert_ok(gw_table_destroy(table));
    for (int r = 0; r < world_size; r++) {
        free(early[r]);
        free(late[r]);
    }
    free(m);
}

static void a_load_replaces_everything(void **state)
{
    enum {
        KEYS = 20000,
        DIM = 128
    };
    static uint64_t keys[KEYS];
    static float values[KEYS * DIM], rows[KEYS * DIM];
    const size_t count = world_rank == 0 ? KEYS : 0;
    gw_table *table = open_table(*state, DIM, NULL);
    gw_table *other = open_table(*state, DIM, "optimizer=adagrad");

    for (size_t i = 0; i < count * DIM; i++) {
        keys[i / DIM] = i / DIM;
        values[i] = (float)i;
    }
    assert_ok(gw_table_save(table, path));
    assert_ok(gw_table_insert(table, keys, count, values));
    assert_ok(gw_table_load(table, path));
    assert_int_equal(size_of(table), 0);
    assert_int_equal(stat_of(table, GW_TABLE_BYTES), 0);

    /* Several slices; and a file without state suits any optimizer. */
    assert_ok(gw_table_insert(table, keys, count, values));
    assert_ok(gw_table_save(table, path));
    assert_ok(gw_table_load(other, path));
    assert_ok(gw_table_pull(other, keys, count, rows));
    assert_true(memcmp((const char *)rows, (const char *)values, sizeof rows) == 0);
    assert_ok(gw_table_destroy(other));
    assert_ok(gw_table_destroy(table));
}

static void assert_load_fails(gw_engine *engine, const char *name, model_case c, gw_status status,
                              const char *words)
{
    gw_table *table = NULL;

    assert_ok(gw_table_create(engine, name, c.dim, c.options, &table));
    assert_fails(gw_table_load(table, path), status, words);
    assert_int_equal(size_of(table), 0);
    assert_ok(gw_table_destroy(table));
}

static void flip_last_byte(void)
{
    FILE *file = fopen(path, "r+b");

    assert_non_null(file);
    assert_int_equal(fseek(file, -1, SEEK_END), 0);
    const int byte = fgetc(file);
    assert_int_equal(fseek(file, -1, SEEK_END), 0);
    fputc(byte ^ 1, file);
    assert_int_equal(fclose(file), 0);
}

static void a_failed_load_changes_nothing(void **state)
{
    static uint64_t keys[2000];
    static const float zeros[LENGTH(keys) * 5];
    model *m = model_make(rich, 5);
    gw_table *table = open_table(*state, rich.dim, rich.options);

    for (size_t i = 0; i < LENGTH(keys); i++)
        keys[i] = 1000000 + i * (size_t)world_size + (size_t)world_rank;
    assert_ok(gw_table_insert(table, keys, LENGTH(keys), zeros));
    assert_ok(gw_table_save(table, path));
    assert_ok(gw_table_erase(table, keys, LENGTH(keys)));
    play(table, m, world_size, 10);

    assert_load_fails(*state, "other", rich, GW_ERR_MISMATCH, "no table \"other\"");
    assert_load_fails(*state, "words", (model_case){4, rich.options}, GW_ERR_MISMATCH, "dim 5");
    assert_load_fails(*state, "words", (model_case){5, ""}, GW_ERR_MISMATCH, "optimizer adagrad");
    assert_load_fails(*state, "words", (model_case){5, "optimizer=adagrad, memory=32KiB"},
                      GW_ERR_MEMORY, "memory limit");
    assert_fails(gw_table_load(table, folder), GW_ERR_IO, folder);
    assert_fails(gw_table_save(table, "/dev/null/words"), GW_ERR_IO, "/dev/null/words");
    assert_fails(gw_table_load(table, world_rank == 1 ? NULL : path), GW_ERR_ARGUMENT, "NULL");
    if (world_rank == 0)
        flip_last_byte();
    assert_fails(gw_table_load(table, path), GW_ERR_FORMAT, "damaged");

    assert_table_is(table, m);
    assert_ok(gw_table_destroy(table));
    free(m);
}

/* Of the magnitudes of some keys that have no row, after a load if there is a `file`. */
static float initial_sum(gw_engine *engine, const char *options, const char *file)
{
    gw_table *table = open_table(engine, 1, options);
    uint64_t keys[20];
    float rows[LENGTH(keys)], sum = 0;

    for (size_t i = 0; i < LENGTH(keys); i++)
        keys[i] = i;
    if (file != NULL)
        assert_ok(gw_table_load(table, file));
    assert_ok(gw_table_pull(table, keys, LENGTH(keys), rows));
    assert_ok(gw_table_destroy(table));
    for (size_t i = 0; i < LENGTH(keys); i++)
        sum += fabsf(rows[i]);
    return sum;
}

static void a_load_brings_the_initial_rows_unless_options_give_them(void **state)
{
    gw_table *table = open_table(*state, 1, "seed=9007199254740991");
    const float saved = initial_sum(*state, "seed=9007199254740991", NULL);
    const float usual = initial_sum(*state, NULL, NULL);
    char header[1024] = {0};

    assert_ok(gw_table_save(table, path));
    FILE *file = fopen(path, "rb");
    assert_non_null(file);
    assert_true(fread(header, 1, sizeof header - 1, file) > sizeof(uint64_t));
    assert_int_equal(fclose(file), 0);
    assert_non_null(strstr(header + sizeof(uint64_t), "\"seed\":\"9007199254740991\""));
    assert_non_null(strstr(header + sizeof(uint64_t), "\"init\":\"\\\"uniform\\\"\""));

    assert_ok(gw_table_destroy(table));
    assert_true(saved != usual && initial_sum(*state, NULL, path) == saved);
    assert_true(initial_sum(*state, "init=zero", path) == 0);
    assert_true(initial_sum(*state, world_rank == 1 ? "seed=0" : NULL, path) == usual);

    table = open_table(*state, 1, "init=zero");
    assert_ok(gw_table_save(table, path));
    assert_ok(gw_table_destroy(table));
    assert_true(initial_sum(*state, NULL, path) == 0);
    assert_true(initial_sum(*state, "init=uniform", path) == usual);
}

/*
 * Two ranks wrote the file, with these options. They inserted (1, 2), (3, 4) and (5, 6) under the
 * first three keys, and then pushed (3, -3) to all but the first. It must never be written anew.
 */
static void a_file_of_version_1_loads(void **state)
{
    const uint64_t keys[] = {0, (uint64_t)1 << 40, UINT64_MAX, 42};
    const float grads[] = {2, 2, 2, 2, 2, 2, 2, 2};
    const float saved[] = {1, 2, 0, 7, 2, 9, 0, 0};
    /* An accumulator of 9 halves the rate, and the candidate is named for the second time. */
    const float stepped[] = {-1, 0, -1, 6, 1, 8, -2, -2};
    float rows[LENGTH(saved)];
    gw_table *table = open_table(*state, 2, "optimizer=adagrad, lr=1, g0=3, init=zero, admit=2");

    assert_ok(gw_table_load(table, SOURCE_DIR "/tests/table/version1.safetensors"));
    assert_int_equal(size_of(table), 3);
    assert_int_equal(stat_of(table, GW_TABLE_PUSHES), 1);
    assert_ok(gw_table_pull(table, keys, LENGTH(keys), rows));
    assert_memory_equal(rows, saved, sizeof rows);
    assert_ok(gw_table_push(table, keys, world_rank == 0 ? LENGTH(keys) : 0, grads));
    assert_ok(gw_table_pull(table, keys, LENGTH(keys), rows));
    assert_memory_equal(rows, stepped, sizeof rows);
    assert_ok(gw_table_destroy(table));
}

enum {
    BUSY_KEYS = 2000
};

/* A table with a push of +1 to every row, and a pull that may overtake it, both of many rounds. */
typedef struct busy {
    gw_table *table;
    gw_request *push, *pull;
    uint64_t keys[BUSY_KEYS];
    float grads[BUSY_KEYS], rows[BUSY_KEYS];
} busy;

static void start_requests(busy *b)
{
    assert_ok(gw_table_ipush(b->table, b->keys, BUSY_KEYS, b->grads, &b->push));
    assert_ok(gw_table_ipull(b->table, b->keys, BUSY_KEYS, b->rows, &b->pull));
}

/* The pull in flight must have seen nothing of the call since, and the next one all of it. */
static void finish_requests(busy *b, float before, float after)
{
    static float rows[BUSY_KEYS];

    assert_ok(gw_table_pull(b->table, b->keys, BUSY_KEYS, rows));
    assert_ok(gw_request_wait(&b->pull));
    assert_ok(gw_request_wait(&b->push));
    for (size_t i = 0; i < BUSY_KEYS; i++) {
        assert_true(b->rows[i] == before || b->rows[i] == before + 1);
        assert_true(rows[i] == after);
    }
}

static void other_calls_take_their_turn_after_requests_in_flight(void **state)
{
    static busy b;
    static float hundreds[BUSY_KEYS];

    b.table = open_table(*state, 1, "init=zero, lr=1, chunk=256B, staleness=3");
    for (size_t i = 0; i < BUSY_KEYS; i++) {
        b.keys[i] = i;
        b.grads[i] = world_rank == 1 ? -1 : 0;
        hundreds[i] = 100;
    }
    start_requests(&b);
    assert_ok(gw_table_save(b.table, path));
    finish_requests(&b, 0, 1);

    start_requests(&b);
    assert_ok(gw_table_insert(b.table, b.keys, BUSY_KEYS, hundreds));
    finish_requests(&b, 1, 100);

    /* The file has the push that was in flight when it was saved. */
    start_requests(&b);
    assert_ok(gw_table_load(b.table, path));
    finish_requests(&b, 100, 1);
    assert_int_equal(stat_of(b.table, GW_TABLE_PUSHES), 1);

    start_requests(&b);
    assert_ok(gw_table_erase(b.table, b.keys, BUSY_KEYS));
    finish_requests(&b, 1, 0);
    assert_int_equal(size_of(b.table), 0);
    assert_ok(gw_table_destroy(b.table));
}

int test_files(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(training_resumes_on_any_number_of_ranks),
        cmocka_unit_test(exported_states_resume_on_any_number_of_ranks),
        cmocka_unit_test(an_import_that_would_lose_rows_changes_nothing),
        cmocka_unit_test(a_load_replaces_everything),
        cmocka_unit_test(a_failed_load_changes_nothing),
        cmocka_unit_test(a_load_brings_the_initial_rows_unless_options_give_them),
        cmocka_unit_test(a_file_of_version_1_loads),
        cmocka_unit_test(other_calls_take_their_turn_after_requests_in_flight),
    };
    return cmocka_run_group_tests(tests, open_folder, close_folder);
}
