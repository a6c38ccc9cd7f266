/* tensors OPTIONS...: many small tensors beside one of their total size. Prints a row for each. */
#include "tests/bench/sync/training.h"

#include <stdio.h>

enum {
    TENSORS = 1000,
    COUNT = 1000,
    NETWORKS = 3,
    MOST_ROUNDS = 201
};

static const double MOST_SECONDS = 1;

/* The values are fresh, and as warm in the cache as a backward pass leaves them. */
static double time_exchange(network *net)
{
    network_step(net, COMPUTE);
    return network_time_step(net, EXCHANGE);
}

static void compare(const job *j, const char *options)
{
    network nets[NETWORKS] = {network_create(j, 1, (size_t)TENSORS * COUNT, APART, options),
                              network_create(j, TENSORS, COUNT, END_TO_END, options),
                              network_create(j, TENSORS, COUNT, APART, options)};
    double seconds[NETWORKS][MOST_ROUNDS];
    size_t rounds = 0;

    /* A job has one network, so each gets a step to bring its buffers back into the cache. */
    const double start = MPI_Wtime();
    do {
        for (int i = 0; i < NETWORKS; i++) {
            time_exchange(&nets[i]);
            seconds[i][rounds] = time_exchange(&nets[i]);
        }
    } while (++rounds < MOST_ROUNDS && slowest_since(start) < MOST_SECONDS);

    const double one = median(seconds[0], rounds), flat = median(seconds[1], rounds);
    const double apart = median(seconds[2], rounds);
    if (j->rank == 0)
        printf("| `%s` | %.2f ms | %.2f ms (%.2fx) | %.2f ms (%.2fx) |\n", options, 1e3 * one,
               1e3 * flat, flat / one, 1e3 * apart, apart / one);
    for (int i = 0; i < NETWORKS; i++)
        network_destroy(&nets[i]);
}

int main(int argc, char **argv)
{
    job j = job_start(&argc, &argv);

    for (int i = 1; i < argc; i++)
        compare(&j, argv[i]);
    job_end(&j);
    return 0;
}
