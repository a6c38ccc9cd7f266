/*
 * The share of a step in which ranks run no pass, beside theory, as rows of a table.
 * The passes sleep, so that the ranks need not have a core each.
 */
#include "engine/base/clock.h"
#include "tests/bench/pipeline/timing.h"

#include <stdbool.h>
#include <stdio.h>
#include <string.h>

/* Of a rank's share of the model: forward, backward and weight alike. */
static const double PASS_SECONDS = 0.02;
static const size_t BOUNDARY = 1 << 14;

typedef struct tally {
    double pass_seconds, busy;
    int held[MOST_STAGES], most_held[MOST_STAGES];
} tally;

static int backward(const gw_pass *pass, void *context)
{
    tally *t = context;
    const double start = gw_now();

    (void)pass;
    nap(t->pass_seconds);
    t->busy += gw_now() - start;
    return 0;
}

static int forward(const gw_pass *pass, void *context)
{
    tally *t = context;
    const int stage = pass->stage->index;

    t->most_held[stage] += ++t->held[stage] > t->most_held[stage];
    return backward(pass, t);
}

static int weight(const gw_pass *pass, void *context)
{
    ((tally *)context)->held[pass->stage->index]--;
    return backward(pass, context);
}

static int whole_backward(const gw_pass *pass, void *context)
{
    backward(pass, context);
    return weight(pass, context);
}

/* In theory, a rank idles for `idle_passes`, and works for three a micro-batch. */
static void measure(const char *schedule, int laps, double idle_passes)
{
    const int stages = laps * ranks;
    tally t = {PASS_SECONDS / laps};
    const bool split = strcmp(schedule, "zero-bubble") == 0;
    const gw_model model = {GW_MODEL_SIZES, .forward = forward,
                            .backward = split ? backward : whole_backward,
                            .weight = split ? weight : NULL, .context = &t};
    gw_pipeline *pipeline = warm_pipeline(schedule, stages, BOUNDARY, model);
    double shares[ROUNDS];
    double idle[ROUNDS];

    for (int round = 0; round < ROUNDS; round++) {
        t.busy = 0;
        const double seconds = time_job(take_step, pipeline);
        MPI_Allreduce(MPI_IN_PLACE, &t.busy, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
        idle[round] = seconds - t.busy / ranks;
        shares[round] = idle[round] / seconds;
    }
    close_pipeline(pipeline);
    MPI_Allreduce(MPI_IN_PLACE, t.most_held, stages, MPI_INT, MPI_MAX, MPI_COMM_WORLD);
    if (rank != 0)
        return;

    printf("| `%s` | %d on %d | %.1f%% | %.1f%% | %.0f ms |", schedule, stages, ranks,
           100 * median(shares), 100 * idle_passes / (idle_passes + 3 * MICROBATCHES),
           1e3 * median(idle));
    for (int stage = 0; stage < stages; stage++)
        printf(" %d%s", t.most_held[stage], stage + 1 < stages ? "," : " |\n");
}

int main(void)
{
    start_job();
    measure("gpipe", 1, 3 * (ranks - 1));
    measure("1f1b", 1, 3 * (ranks - 1));
    measure("interleaved", 2, 1.5 * (ranks - 1));
    measure("zero-bubble", 1, ranks - 1);
    return finish_job();
}
