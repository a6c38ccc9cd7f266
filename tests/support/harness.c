#include "tests/support/harness.h"

#include "tests/support/store.h"

#include <stdio.h>
#include <time.h>

int world_rank, world_size;

static bool is_on_ucx;

static void start_mpi(const char *level)
{
    static const struct {
        const char *name;
        int value;
    } levels[] = {{"funneled", MPI_THREAD_FUNNELED},
                  {"serialized", MPI_THREAD_SERIALIZED},
                  {"multiple", MPI_THREAD_MULTIPLE},
                  {"ucx", MPI_THREAD_MULTIPLE}};

    is_on_ucx = strcmp(level, "ucx") == 0;

    for (size_t i = 0; i < LENGTH(levels); i++) {
        if (strcmp(level, levels[i].name) == 0) {
            int provided = MPI_THREAD_SINGLE;
            MPI_Init_thread(NULL, NULL, levels[i].value, &provided);
            assert_true(provided >= levels[i].value);
            return;
        }
    }
    assert_string_equal(level, "plain");
    MPI_Init(NULL, NULL);
}

void harness_start(int argc, char **argv)
{
    /* A rank that went on to the next test would leave the others waiting. */
    setenv("CMOCKA_TEST_ABORT", "1", 1);
    setvbuf(stdout, NULL, _IOLBF, 0);
    start_mpi(argc > 1 ? argv[1] : "plain");
    MPI_Comm_rank(MPI_COMM_WORLD, &world_rank);
    MPI_Comm_size(MPI_COMM_WORLD, &world_size);

    if (argc > 2)
        cmocka_set_test_filter(argv[2]);
    if (world_rank != 0) {
        /* This format keeps all but failures off stderr. */
        cmocka_set_message_output(CM_OUTPUT_TAP);
        assert_non_null(freopen("/dev/null", "w", stdout));
    }
}

int harness_finish(int failures)
{
    int finalized = 0;

    MPI_Finalized(&finalized);
    if (!finalized)
        MPI_Finalize();
    return failures == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}

bool has_thread_multiple(void)
{
    int level = MPI_THREAD_SINGLE;
    MPI_Query_thread(&level);
    return level == MPI_THREAD_MULTIPLE;
}

bool same_on_all_ranks(MPI_Comm comm, const void *data, size_t bytes)
{
    if (bytes == 0)
        return true;
    void *first = malloc(bytes);
    assert_non_null(first);

    memcpy(first, data, bytes);
    MPI_Bcast(first, (int)bytes, MPI_BYTE, 0, comm);
    int same = memcmp(first, data, bytes) == 0;
    free(first);
    MPI_Allreduce(MPI_IN_PLACE, &same, 1, MPI_INT, MPI_LAND, comm);
    return same;
}

/* NOLINTBEGIN(clang-analyzer-optin.mpi.MPI-Checker): MPI_Test() completes the request. */
void meet(MPI_Comm comm)
{
    MPI_Request request;
    int done = 0;

    MPI_Ibarrier(comm, &request);
    while (MPI_Test(&request, &done, MPI_STATUS_IGNORE) == MPI_SUCCESS && !done)
        sleep_seconds(2e-4);
}
/* NOLINTEND(clang-analyzer-optin.mpi.MPI-Checker) */

void sleep_seconds(double seconds)
{
    struct timespec left = {(time_t)seconds, (long)(1e9 * (seconds - floor(seconds)))};
    while (nanosleep(&left, &left) != 0)
        ;
}

gw_engine *joined_engine(const char *options)
{
    store shared = world_rank == 0 ? store_make() : (store){0};
    const gw_rendezvous at = rendezvous_at(&shared, world_rank, world_size);
    gw_engine *engine = NULL;

    MPI_Bcast(&shared, sizeof shared, MPI_BYTE, 0, MPI_COMM_WORLD);
    assert_ok(gw_engine_join(&at, options, &engine));
    if (world_rank == 0)
        store_remove(&shared);
    return engine;
}

gw_engine *world_engine(const char *options)
{
    gw_engine *engine = NULL;

    if (is_on_ucx) {
        char all[1024];
        snprintf(all, sizeof all, "transport=ucx %s", options != NULL ? options : "");
        return joined_engine(all);
    }
    assert_ok(gw_engine_create(MPI_COMM_WORLD, options, &engine));
    return engine;
}

int open_engine(void **state)
{
    *state = world_engine(NULL);
    return 0;
}

int close_engine(void **state)
{
    assert_ok(gw_engine_destroy(*state));
    return 0;
}

uint64_t counter_of(const gw_engine *engine, gw_engine_stat counter)
{
    uint64_t value = 0;
    assert_ok(gw_engine_counter(engine, counter, &value));
    return value;
}
