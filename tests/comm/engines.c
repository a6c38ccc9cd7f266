/* Several engines in one process: in turn, side by side, and on several threads. */
#include "tests/support/tensors.h"

#include <pthread.h>

static void engines_follow_one_another(void **state)
{
    (void)state;
    static const char *const options[] = {"threads=1", "threads=3", NULL, "threads=1024"};

    for (int i = 0; i < (int)LENGTH(options); i++) {
        gw_engine *engine = world_engine(options[i]);
        assert_engine_sums(engine, MPI_COMM_WORLD, i);
        assert_ok(gw_engine_destroy(engine));
    }
}

static void engines_overlap_and_end_in_any_order(void **state)
{
    (void)state;
    /* Everyone backwards, the two halves, all but the first, and each alone. */
    const int colours[] = {0, world_rank % 2, world_rank == 0 ? MPI_UNDEFINED : 0, world_rank};
    MPI_Comm comms[LENGTH(colours)];
    gw_engine *engines[LENGTH(colours)] = {0};

    for (size_t i = 0; i < LENGTH(comms); i++) {
        MPI_Comm_split(MPI_COMM_WORLD, colours[i], -world_rank, &comms[i]);
        if (comms[i] != MPI_COMM_NULL)
            assert_ok(gw_engine_create(comms[i], NULL, &engines[i]));
    }
    for (size_t oldest = 0; oldest < LENGTH(comms); oldest++) {
        for (size_t i = oldest; i < LENGTH(comms); i++)
            if (engines[i] != NULL)
                assert_engine_sums(engines[i], comms[i], (int)(oldest + i));
        assert_ok(gw_engine_destroy(engines[oldest]));
        if (comms[oldest] != MPI_COMM_NULL)
            MPI_Comm_free(&comms[oldest]);
    }
}

static void an_engine_outlives_its_communicator(void **state)
{
    (void)state;
    gw_engine *engine = NULL;
    MPI_Comm comm;

    MPI_Comm_dup(MPI_COMM_WORLD, &comm);
    assert_ok(gw_engine_create(comm, NULL, &engine));
    MPI_Comm_free(&comm);
    assert_engine_sums(engine, MPI_COMM_WORLD, 0);
    assert_ok(gw_engine_destroy(engine));
}

static void the_callers_wildcard_receive_gets_none_of_the_traffic(void **state)
{
    MPI_Request request;
    int received = -1;

    MPI_Irecv(&received, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, &request);
    assert_engine_sums(*state, MPI_COMM_WORLD, 0);
    MPI_Send(&world_size, 1, MPI_INT, (world_rank + 1) % world_size, 0, MPI_COMM_WORLD);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    assert_int_equal(received, world_size);
}

typedef struct user {
    pthread_t thread;
    MPI_Comm comm;
    uint32_t seed;
} user;

static void *use_engines(void *context)
{
    const user *l = context;
    rng r = rng_seeded(l->seed);

    /* With the pauses, StarPU stops and starts under the other thread's feet. */
    for (int life = 0; life < 6; life++) {
        gw_engine *engine = NULL;
        sleep_seconds(0.02 * rng_uniform(&r));
        assert_ok(gw_engine_create(l->comm, NULL, &engine));
        for (int step = 0; step < 10; step++)
            assert_engine_sums(engine, l->comm, step);
        assert_ok(gw_engine_destroy(engine));
    }
    return NULL;
}

static void *create_elsewhere(void *unused)
{
    gw_engine *engine = NULL;
    assert_fails(gw_engine_create(MPI_COMM_WORLD, NULL, &engine), GW_ERR_STATE,
                 "MPI_THREAD_MULTIPLE");
    return unused;
}

static void other_threads_get_what_mpi_allows(void **state)
{
    (void)state;
    user users[2];

    for (uint32_t i = 0; i < LENGTH(users); i++) {
        users[i].seed = 2 * world_rank + i;
        MPI_Comm_dup(MPI_COMM_WORLD, &users[i].comm);
    }
    void *(*work)(void *) = has_thread_multiple() ? use_engines : create_elsewhere;
    for (size_t i = 0; i < LENGTH(users); i++)
        assert_int_equal(pthread_create(&users[i].thread, NULL, work, &users[i]), 0);
    for (size_t i = 0; i < LENGTH(users); i++)
        pthread_join(users[i].thread, NULL);
    for (size_t i = 0; i < LENGTH(users); i++)
        MPI_Comm_free(&users[i].comm);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(engines_follow_one_another),
        cmocka_unit_test(engines_overlap_and_end_in_any_order),
        cmocka_unit_test(an_engine_outlives_its_communicator),
        engine_test(the_callers_wildcard_receive_gets_none_of_the_traffic),
        cmocka_unit_test(other_threads_get_what_mpi_allows),
    };
    return harness_main(argc, argv, tests);
}
