/* tensors OPTIONS...: many small tensors beside one of their total size. Prints a row for each. */
#include "tests/bench/sync/training.h"

#include <stdio.h>

enum {
    TENSORS = 1000,
    COUNT = 1000,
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
    network one = network_create(j, 1, (size_t)TENSORS * COUNT, options);
    network many = network_create(j, TENSORS, COUNT, options);
    double ones[MOST_ROUNDS], manys[MOST_ROUNDS];
    size_t rounds = 0;

    time_exchange(&one);
    time_exchange(&many);
    const double start = MPI_Wtime();
    do {
        ones[rounds] = time_exchange(&one);
        manys[rounds] = time_exchange(&many);
    } while (++rounds < MOST_ROUNDS && slowest_since(start) < MOST_SECONDS);

    const double whole = median(ones, rounds), split = median(manys, rounds);
    if (j->rank == 0)
        printf("| `%s` | %.2f ms | %.2f ms | %.2fx |\n", options, 1e3 * whole, 1e3 * split,
               split / whole);
    network_destroy(&one);
    network_destroy(&many);
}

int main(int argc, char **argv)
{
    job j = job_start(&argc, &argv);

    for (int i = 1; i < argc; i++)
        compare(&j, argv[i]);
    job_end(&j);
    return 0;
}
