#include "tests/support/threads.h"

#include <pthread.h>

typedef struct rank_thread {
    pthread_t thread;
    gw_transport *transport;
    rank_fn run;
    void *context;
} rank_thread;

static pthread_barrier_t meeting;

void meet_ranks(void)
{
    pthread_barrier_wait(&meeting);
}

static void *run_rank(void *argument)
{
    const rank_thread *r = argument;

    r->run(r->transport, r->context);
    return NULL;
}

__attribute__((constructor)) static void prepare_environment(void)
{
    /* cmocka cannot jump out of another thread. */
    setenv("CMOCKA_TEST_ABORT", "1", 1);
}

void run_ranks(gw_network *network, int ranks, rank_fn run, void *context)
{
    rank_thread *threads = calloc((size_t)ranks, sizeof *threads);

    assert_non_null(threads);
    pthread_barrier_init(&meeting, NULL, (unsigned)ranks);
    for (int rank = 0; rank < ranks; rank++) {
        threads[rank] = (rank_thread){.run = run, .context = context};
        assert_ok(gw_network_open(network, rank, &threads[rank].transport));
        assert_int_equal(pthread_create(&threads[rank].thread, NULL, run_rank, &threads[rank]), 0);
    }
    for (int rank = 0; rank < ranks; rank++)
        pthread_join(threads[rank].thread, NULL);
    pthread_barrier_destroy(&meeting);
    free(threads);
}
