#include "tests/bench/pipeline/timing.h"

#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

int rank, ranks;
gw_engine *engine;

static void must(gw_status status)
{
    if (status == GW_OK)
        return;
    fprintf(stderr, "rank %d: %s\n", rank, gw_last_error());
    MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
}

/* Test hosts share this machine's cores. Real ones would not take time from each other. */
static void keep_to_one_core(void)
{
    cpu_set_t allowed;
    cpu_set_t own;

    CPU_ZERO(&own);
    if (sched_getaffinity(0, sizeof allowed, &allowed) != 0 || CPU_COUNT(&allowed) < ranks)
        return;
    for (int cpu = 0, seen = 0; cpu < CPU_SETSIZE; cpu++)
        if (CPU_ISSET(cpu, &allowed) && seen++ == rank)
            CPU_SET(cpu, &own);
    sched_setaffinity(0, sizeof own, &own);
}

void start_job(void)
{
    int level;

    MPI_Init_thread(NULL, NULL, MPI_THREAD_FUNNELED, &level);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    keep_to_one_core();
    must(2 * ranks <= MOST_STAGES ? gw_engine_create(MPI_COMM_WORLD, NULL, &engine)
                                  : GW_ERR_UNSUPPORTED);
}

int finish_job(void)
{
    must(gw_engine_destroy(engine));
    MPI_Finalize();
    return EXIT_SUCCESS;
}

gw_pipeline *warm_pipeline(const char *schedule, int stages, size_t count, gw_model callbacks)
{
    gw_layer layers[MOST_STAGES];
    gw_pipeline *pipeline;
    char options[128];

    for (int i = 0; i < stages; i++)
        layers[i] = (gw_layer){.count = count, .type = GW_F32};
    callbacks.layers = layers;
    callbacks.layer_count = stages;
    snprintf(options, sizeof options, "schedule=%s stages=%d microbatches=%d", schedule, stages,
             MICROBATCHES);
    must(gw_pipeline_create(engine, &callbacks, options, NULL, &pipeline));
    must(gw_pipeline_commit(pipeline));
    take_step(pipeline);
    return pipeline;
}

void take_step(void *pipeline)
{
    must(gw_pipeline_step(pipeline, NULL));
}

void close_pipeline(gw_pipeline *pipeline)
{
    must(gw_pipeline_destroy(pipeline));
}

double time_job(void (*work)(void *context), void *context)
{
    MPI_Barrier(MPI_COMM_WORLD);
    const double start = MPI_Wtime();
    work(context);
    double seconds = MPI_Wtime() - start;

    MPI_Allreduce(MPI_IN_PLACE, &seconds, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    return seconds;
}

static int ascending(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

double median(double values[ROUNDS])
{
    qsort(values, ROUNDS, sizeof *values, ascending);
    return values[ROUNDS / 2];
}

void nap(double seconds)
{
    const long nanoseconds = (long)(1e9 * seconds);
    nanosleep(&(struct timespec){nanoseconds / 1000000000, nanoseconds % 1000000000}, NULL);
}
