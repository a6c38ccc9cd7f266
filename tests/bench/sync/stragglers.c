/*
 * stragglers [OPTIONS]: steps per second against staleness, when in every step one rank, drawn at
 * random, stalls. Prints a row for each length of the stall.
 */
#include "tests/bench/sync/training.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum {
    LAYERS = 10,
    COUNT = 100000,
    STEPS = 80,
    ROUNDS = 3
};

static const double BACKWARD_SECONDS = 0.005;
static const int stall_milliseconds[] = {0, 5, 15};
static const int stalenesses[] = {0, 1, 4};

/* Every run has the same stalls. The drain is timed, so all runs deliver the same steps too. */
static double steps_per_second(const job *j, network *net, int stall)
{
    unsigned short random[3] = {0x330e, 0x79b9, 0x9e37};

    MPI_Barrier(MPI_COMM_WORLD);
    const double start = MPI_Wtime();
    for (int step = 0; step < STEPS; step++) {
        if ((int)(erand48(random) * j->ranks) == j->rank && stall > 0)
            usleep(1000 * stall);
        network_step(net, COMPUTE | EXCHANGE);
    }
    must(gw_sync_drain(net->sync));
    return STEPS / slowest_since(start);
}

int main(int argc, char **argv)
{
    enum {
        RUNS = sizeof stalenesses / sizeof *stalenesses
    };
    job j = job_start(&argc, &argv);
    network nets[RUNS];

    for (int run = 0; run < RUNS; run++) {
        char options[256];
        snprintf(options, sizeof options, "staleness=%d %s", stalenesses[run],
                 argc > 1 ? argv[1] : "");
        nets[run] = network_create(&j, LAYERS, COUNT, APART, options);
        if (run == 0)
            network_calibrate(&nets[0], BACKWARD_SECONDS);
        nets[run].work = nets[0].work;
        for (int step = 0; step <= stalenesses[run]; step++)
            network_step(&nets[run], COMPUTE | EXCHANGE);
        must(gw_sync_drain(nets[run].sync));
    }

    for (size_t i = 0; i < sizeof stall_milliseconds / sizeof *stall_milliseconds; i++) {
        double samples[RUNS][ROUNDS], rates[RUNS];
        for (int round = 0; round < ROUNDS; round++)
            for (int run = 0; run < RUNS; run++)
                samples[run][round] = steps_per_second(&j, &nets[run], stall_milliseconds[i]);
        for (int run = 0; run < RUNS; run++)
            rates[run] = median(samples[run], ROUNDS);
        if (j.rank != 0)
            continue;
        printf("| %d ms | %.1f |", stall_milliseconds[i], rates[0]);
        for (int run = 1; run < RUNS; run++)
            printf(" %.1f (%.2fx) |", rates[run], rates[run] / rates[0]);
        printf("\n");
    }

    for (int run = 0; run < RUNS; run++)
        network_destroy(&nets[run]);
    job_end(&j);
    return 0;
}
