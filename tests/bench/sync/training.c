#include "tests/bench/sync/training.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    SAMPLES = 3,
    MOST_CALIBRATIONS = 8
};

static _Noreturn void give_up(const char *reason)
{
    fprintf(stderr, "benchmark: %s\n", reason);
    MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
    abort();
}

void must(gw_status status)
{
    if (status != GW_OK)
        give_up(gw_last_error());
}

job job_start(int *argc, char ***argv)
{
    job j;
    int level;

    MPI_Init_thread(argc, argv, MPI_THREAD_MULTIPLE, &level);
    MPI_Comm_rank(MPI_COMM_WORLD, &j.rank);
    MPI_Comm_size(MPI_COMM_WORLD, &j.ranks);
    must(gw_engine_create(MPI_COMM_WORLD, NULL, &j.engine));
    return j;
}

void job_end(job *j)
{
    must(gw_engine_destroy(j->engine));
    MPI_Finalize();
}

network network_create(const job *j, int layers, size_t count, layout placed, const char *options)
{
    network net = {.layers = layers, .count = count, .seed = (uint32_t)j->rank << 24};

    net.stride = placed == APART ? count + 4 : count;
    net.gradients = calloc(layers * net.stride, sizeof(float));
    if (net.gradients == NULL)
        give_up("memory ran out");
    must(gw_sync_create(j->engine, options, &net.sync));
    for (int layer = 0; layer < layers; layer++) {
        char name[32];
        snprintf(name, sizeof name, "layer%d", layer);
        must(gw_sync_add(net.sync, name, net.gradients + layer * net.stride, count, GW_F32, NULL,
                         NULL));
    }
    must(gw_sync_commit(net.sync));
    return net;
}

void network_destroy(network *net)
{
    must(gw_sync_drain(net->sync));
    must(gw_sync_destroy(net->sync));
    free(net->gradients);
}

/*
 * The logistic map, which stays within (0, 1). One chain of operations in a register runs at a pace
 * that neighbours on the core hardly change. The seed keeps a compiler from reusing a result.
 */
static float iterate(long rounds, uint32_t seed)
{
    float x = (float)(seed % 1021 + 1) / 1024;

    for (long round = 0; round < rounds; round++)
        x = 3.9F * x * (1 - x);
    return x;
}

/* The work keeps the core busy, so whatever the library does there makes it take longer. */
static void compute_layer(network *net, float *gradient)
{
    const uint32_t first = net->seed++ * 0x85ebca6bU;
    const float scale = iterate(net->work, first) * 0x1p-31F;

    for (size_t i = 0; i < net->count; i++)
        gradient[i] = scale * (float)(int32_t)(first + (uint32_t)i * 0x9e3779b9U);
}

void network_step(network *net, int parts)
{
    for (int layer = net->layers - 1; layer >= 0; layer--) {
        if (parts & COMPUTE)
            compute_layer(net, net->gradients + layer * net->stride);
        if (parts & EXCHANGE)
            must(gw_sync_ready(net->sync, layer));
    }
    if (parts & EXCHANGE)
        must(gw_sync_wait(net->sync));
}

double slowest_since(double start)
{
    double seconds = MPI_Wtime() - start;

    MPI_Allreduce(MPI_IN_PLACE, &seconds, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    return seconds;
}

double network_time_step(network *net, int parts)
{
    MPI_Barrier(MPI_COMM_WORLD);
    const double start = MPI_Wtime();
    network_step(net, parts);
    return slowest_since(start);
}

static double time_computation(network *net)
{
    double seconds[SAMPLES];

    for (int i = 0; i < SAMPLES; i++)
        seconds[i] = network_time_step(net, COMPUTE);
    return median(seconds, SAMPLES);
}

void network_calibrate(network *net, double seconds)
{
    net->work = 0;
    const double writing = time_computation(net);
    if (writing >= seconds)
        give_up("writing the gradients takes longer than the whole backward pass should");

    net->work = 20000;
    for (int attempt = 0; attempt < MOST_CALIBRATIONS; attempt++) {
        const double taken = time_computation(net);
        if (fabs(taken - seconds) < 0.02 * seconds)
            break;
        const double factor = (seconds - writing) / fmax(taken - writing, (seconds - writing) / 16);
        net->work = lround(factor * (double)net->work);
    }
}

static int compare(const void *a, const void *b)
{
    const double x = *(const double *)a, y = *(const double *)b;
    return (x > y) - (x < y);
}

double median(double *values, size_t count)
{
    qsort(values, count, sizeof *values, compare);
    return values[count / 2];
}
