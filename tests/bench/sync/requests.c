/* requests [OPTIONS]: a gw_iallreduce that is left alone, beside the blocking call. Prints a row.
 */
#include "base/clock.h"
#include "collectives/engine.h"
#include "tests/bench/sync/training.h"

#include <stdio.h>
#include <unistd.h>

enum {
    COUNT = 250000,
    ROUNDS = 61,
    AWAY_MICROSECONDS = 15000
};

typedef enum caller {
    BLOCKS,
    SLEEPS,
    COMPUTES,
    CALLERS
} caller;

static float in[COUNT], out[COUNT];
static _Atomic double ended_at;

/* Any public call that could tell would also advance the request. */
static void note_end(void *context, uint64_t step)
{
    (void)context, (void)step;
    ended_at = gw_now();
}

static double time_call(gw_engine *engine, const char *options, caller how)
{
    gw_request *request = NULL;

    for (size_t i = 0; i < COUNT; i++)
        in[i] = (float)(i % 1000);
    MPI_Barrier(MPI_COMM_WORLD);
    const double start = gw_now();
    must(how == BLOCKS ? gw_allreduce(engine, "x", in, out, COUNT, GW_F32, options)
                       : gw_iallreduce(engine, "x", in, out, COUNT, GW_F32, options, &request));
    /* Also after a blocking call, so that all contenders find the caches and the link alike. */
    if (how != COMPUTES)
        usleep(AWAY_MICROSECONDS);
    while (gw_now() - start < 1e-6 * AWAY_MICROSECONDS)
        ;
    must(gw_request_wait(&request));

    double seconds = ended_at - start;
    MPI_Allreduce(MPI_IN_PLACE, &seconds, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    return seconds;
}

int main(int argc, char **argv)
{
    job j = job_start(&argc, &argv);
    const char *options = argc > 1 ? argv[1] : "codec=none";
    double seconds[CALLERS][ROUNDS];

    time_call(j.engine, options, BLOCKS);
    gw_registry_find(&j.engine->named, "x")->plan->on_end = note_end;
    for (int round = 0; round < ROUNDS; round++)
        for (caller how = BLOCKS; how < COMPUTES; how++)
            seconds[how][round] = time_call(j.engine, options, how);
    /* Apart from the others, since the progress thread backs off from a caller that computes. */
    for (int round = 0; round < ROUNDS; round++)
        seconds[COMPUTES][round] = time_call(j.engine, options, COMPUTES);

    const double blocking = median(seconds[BLOCKS], ROUNDS);
    if (j.rank == 0)
        printf("| `%s` | %.0f µs | %.2fx | %.2fx |\n", options, 1e6 * blocking,
               median(seconds[SLEEPS], ROUNDS) / blocking,
               median(seconds[COMPUTES], ROUNDS) / blocking);
    job_end(&j);
    return 0;
}
