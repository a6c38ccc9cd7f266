/* overlap [OPTIONS]: how much of the exchange hides behind the backward pass. Prints a row. */
#include "tests/bench/sync/training.h"

#include <stdio.h>

enum {
    LAYERS = 50,
    COUNT = 25600000 / LAYERS,
    ROUNDS = 7
};

static const double BACKWARD_SECONDS = 0.3;

static double seconds_waited(const network *net)
{
    uint64_t nanoseconds;

    must(gw_sync_counter(net->sync, GW_SYNC_WAIT_NANOSECONDS, &nanoseconds));
    return 1e-9 * (double)nanoseconds;
}

int main(int argc, char **argv)
{
    job j = job_start(&argc, &argv);
    const char *options = argc > 1 ? argv[1] : "codec=1bit";
    network net = network_create(&j, LAYERS, COUNT, APART, options);
    double computes[ROUNDS], exchanges[ROUNDS], steps[ROUNDS], waits[ROUNDS];

    network_step(&net, COMPUTE | EXCHANGE);
    network_calibrate(&net, BACKWARD_SECONDS);
    for (int round = 0; round < ROUNDS; round++) {
        computes[round] = network_time_step(&net, COMPUTE);
        exchanges[round] = network_time_step(&net, EXCHANGE);
        const double waited = seconds_waited(&net);
        steps[round] = network_time_step(&net, COMPUTE | EXCHANGE);
        waits[round] = seconds_waited(&net) - waited;
    }

    const double compute = median(computes, ROUNDS), exchange = median(exchanges, ROUNDS);
    const double step = median(steps, ROUNDS);
    if (j.rank == 0)
        printf("| `%s` | %.0f ms | %.0f ms | %.0f ms | %.0f ms | %.2f |\n", options, 1e3 * compute,
               1e3 * exchange, 1e3 * step, 1e3 * median(waits, ROUNDS),
               step / (compute + exchange));
    network_destroy(&net);
    job_end(&j);
    return 0;
}
