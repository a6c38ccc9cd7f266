/* Each allocation of a call fails in turn, on each rank in turn. */
#include "tests/support/harness.h"
#include "tests/table/scarcity.h"

#include <stdio.h>
#include <unistd.h>

enum {
    DIM = 3,
    FEW = 30, /* keys that the table has seen before, so that all of its memory has to grow */
    KEYS = 1000
};

static char folder[] = "/tmp/gradweave-memory-XXXXXX";
static char source[sizeof folder + 16], target[sizeof folder + 16];
static uint64_t keys[KEYS];
static float values[KEYS * DIM], pulled[KEYS * DIM];

/* All that a call may change. */
typedef struct snapshot {
    float rows[KEYS * DIM], pulled[KEYS * DIM];
    uint64_t counters[3];
    char file[4096];
} snapshot;

typedef struct trial {
    gw_status (*call)(gw_table *table);
    const char *options;
    int places; /* the least number of allocations that the call is known to make */
} trial;

static gw_status pull(gw_table *table)
{
    return gw_table_pull(table, keys, KEYS, pulled);
}

static gw_status push(gw_table *table)
{
    return gw_table_push(table, keys, KEYS, values);
}

static gw_status push_later(gw_table *table)
{
    gw_request *request = NULL;
    const gw_status status = gw_table_ipush(table, keys, KEYS, values, &request);
    return status == GW_OK ? gw_request_wait(&request) : status;
}

static gw_status insert(gw_table *table)
{
    return gw_table_insert(table, keys, KEYS, values);
}

static gw_status erase(gw_table *table)
{
    return gw_table_erase(table, keys, KEYS);
}

static gw_status save(gw_table *table)
{
    return gw_table_save(table, target);
}

static gw_status load(gw_table *table)
{
    return gw_table_load(table, source);
}

/* With admit=2, a third of the keys have rows and a third are candidates. */
static gw_table *open_used(gw_engine *engine, const char *options, size_t count)
{
    gw_table *table = NULL;

    assert_ok(gw_table_create(engine, "words", DIM, options, &table));
    assert_ok(gw_table_push(table, keys, count / 3, values));
    assert_ok(gw_table_push(table, keys, 2 * count / 3, values));
    memset(pulled, 0, sizeof pulled);
    if (world_rank == 0) {
        FILE *file = fopen(target, "w");
        assert_true(file != NULL && fputs("an earlier file", file) >= 0 && fclose(file) == 0);
    }
    return table;
}

static void take(snapshot *s, gw_table *table)
{
    memset(s, 0, sizeof *s);
    memcpy(s->pulled, pulled, sizeof pulled);
    assert_ok(gw_table_pull(table, keys, KEYS, s->rows));
    assert_ok(gw_table_counter(table, GW_TABLE_ROWS, &s->counters[0]));
    assert_ok(gw_table_counter(table, GW_TABLE_CANDIDATES, &s->counters[1]));
    assert_ok(gw_table_counter(table, GW_TABLE_PUSHES, &s->counters[2]));
    if (world_rank == 0) {
        FILE *file = fopen(target, "r");
        assert_true(file != NULL && fread(s->file, 1, sizeof s->file, file) > 0 &&
                    fclose(file) == 0);
    }
}

static void assert_is(gw_table *table, const snapshot *expected)
{
    static snapshot now;

    take(&now, table);
    assert_memory_equal(&now, expected, sizeof now);
}

/* Returns false if the call has no nth allocation. */
static bool fail_once(gw_table *table, const trial *t, int nth, const snapshot *before)
{
    scarcity_begin(nth);
    const gw_status status = t->call(table);
    int struck = scarcity_end();

    MPI_Allreduce(MPI_IN_PLACE, &struck, 1, MPI_INT, MPI_MAX, MPI_COMM_WORLD);
    if (!struck) {
        assert_ok(status);
        return false;
    }
    assert_fails(status, GW_ERR_MEMORY, "out of memory");
    assert_is(table, before);
    assert_ok(t->call(table));
    return true;
}

static void try_every_place(gw_engine *engine, const trial *t)
{
    static snapshot before, after;
    gw_table *table = open_used(engine, t->options, FEW);

    take(&before, table);
    assert_ok(t->call(table));
    take(&after, table);
    if (world_rank == 0)
        assert_memory_not_equal(&before, &after, sizeof before);
    assert_ok(gw_table_destroy(table));

    for (int victim = 0; victim < world_size; victim++) {
        int nth = 0;
        /* A new table each time, since a call keeps some of the memory that it got. */
        for (bool struck = true; struck;) {
            nth++;
            table = open_used(engine, t->options, FEW);
            struck = fail_once(table, t, world_rank == victim ? nth : 0, &before);
            assert_is(table, &after);
            assert_ok(gw_table_destroy(table));
        }
        assert_true(nth > t->places);
    }
}

/* Under a limit the pages are small and many. Without one they are mapped. */
#define PAGED "optimizer=adagrad, admit=2, chunk=4KiB, memory=256KiB"
#define BOUNDED "admit=2, chunk=4KiB, memory=1MiB, capacity="
#define MAPPED "chunk=4KiB, staleness=1"

static void a_batch_fails_whole_and_can_be_repeated(void **state)
{
    const trial trials[] = {{pull, MAPPED, 1},         {push, PAGED, 6},   {push_later, MAPPED, 4},
                            {push, BOUNDED "1000", 6}, {insert, PAGED, 6}, {erase, PAGED, 2}};

    for (size_t i = 0; i < LENGTH(trials); i++)
        try_every_place(*state, &trials[i]);
}

static void so_does_a_save(void **state)
{
    try_every_place(*state, &(trial){save, PAGED, 10});
}

static void so_does_a_load(void **state)
{
    gw_table *table = open_used(*state, PAGED, KEYS);

    assert_ok(gw_table_save(table, source));
    assert_ok(gw_table_destroy(table));
    try_every_place(*state, &(trial){load, PAGED, 10});

    table = open_used(*state, BOUNDED "1000", KEYS);
    assert_ok(gw_table_save(table, source));
    assert_ok(gw_table_destroy(table));
    try_every_place(*state, &(trial){load, BOUNDED "100", 10});
}

static int set_up(void **state)
{
    if (world_rank == 0)
        assert_non_null(mkdtemp(folder));
    MPI_Bcast(folder, sizeof folder, MPI_CHAR, 0, MPI_COMM_WORLD);
    snprintf(source, sizeof source, "%s/source", folder);
    snprintf(target, sizeof target, "%s/target", folder);
    for (size_t i = 0; i < LENGTH(values); i++) {
        keys[i / DIM] = i / DIM;
        values[i] = (float)(i % 7) + 1;
    }
    return open_engine(state);
}

/* The folder is empty then, unless a failed save has left something behind. */
static int tear_down(void **state)
{
    if (world_rank == 0)
        assert_true(unlink(source) == 0 && unlink(target) == 0 && rmdir(folder) == 0);
    return close_engine(state);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_batch_fails_whole_and_can_be_repeated),
        cmocka_unit_test(so_does_a_save),
        cmocka_unit_test(so_does_a_load),
    };

    harness_start(argc, argv);
    return harness_finish(cmocka_run_group_tests(tests, set_up, tear_down));
}
