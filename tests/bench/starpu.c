/*
 * The step of examples/starpu, beside its computation and its exchange alone. Prints a table's row.
 *
 *   bench_starpu [SIDE]
 *
 * Each rank takes one core, and has one StarPU worker.
 */
#include "examples/starpu/model.h"
#include "examples/starpu/start.h"

#include <gradweave/starpu.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    ROUNDS = 3,
    STEPS = 6
};

typedef enum variant {
    COMPUTATION,
    EXCHANGE,
    OVERLAPPED,
    VARIANTS
} variant;

static gw_engine *engine;

static void check(gw_status status)
{
    if (status != GW_OK) {
        fprintf(stderr, "%s\n", gw_last_error());
        MPI_Abort(MPI_COMM_WORLD, 1);
    }
}

static void skip(const char *name, matrix gradient)
{
    (void)name, (void)gradient;
}

static void submit(const char *name, matrix gradient)
{
    check(gw_starpu_allreduce(engine, name, gradient, "op=mean"));
}

/* All tiles at once, so that the link is never idle. */
static void exchange_alone(model *m)
{
    for (int n = 0; n < LAYERS * TILES * TILES; n++) {
        char name[32];
        snprintf(name, sizeof name, "alone %d", n);
        submit(name, m->gradient[n / TILES / TILES][n / TILES % TILES][n % TILES]);
    }
}

/* In ms, on the slowest rank. */
static double time_step(model *m, variant v)
{
    check(gw_barrier(engine, NULL));
    const double start = MPI_Wtime();
    for (int step = 0; step < STEPS; step++) {
        if (v == EXCHANGE)
            exchange_alone(m);
        else
            model_step(m, v == COMPUTATION ? skip : submit);
    }
    starpu_task_wait_for_all();
    double time = 1e3 * (MPI_Wtime() - start) / STEPS;
    check(gw_allreduce(engine, "time", &time, &time, 1, GW_F64, "op=max"));
    return time;
}

static int by_value(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static void take_a_core(int rank)
{
    cpu_set_t cpus;

    sched_getaffinity(0, sizeof cpus, &cpus);
    for (int cpu = 0, nth = 0, count = CPU_COUNT(&cpus); cpu < CPU_SETSIZE; cpu++)
        if (CPU_ISSET(cpu, &cpus) && nth++ != rank % count)
            CPU_CLR(cpu, &cpus);
    sched_setaffinity(0, sizeof cpus, &cpus);
    setenv("STARPU_NCPU", "1", 1);
    setenv("STARPU_WORKERS_NOBIND", "1", 1);
    setenv("STARPU_SILENT", "1", 1);
}

int main(int argc, char **argv)
{
    const int side = argc > 1 ? (int)strtol(argv[1], NULL, 10) : 512;
    double times[VARIANTS][ROUNDS], median[VARIANTS];
    int provided, rank;
    model m;

    MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &provided);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    take_a_core(rank);
    start_starpu_on_all_ranks(NULL);
    check(gw_engine_create(MPI_COMM_WORLD, NULL, &engine));
    model_create(&m, side, rank);

    /* The variants take turns, and the first round makes the plans. */
    for (int round = -1; round < ROUNDS; round++)
        for (variant v = 0; v < VARIANTS; v++)
            times[v][round < 0 ? 0 : round] = time_step(&m, v);
    for (variant v = 0; v < VARIANTS; v++) {
        qsort(times[v], ROUNDS, sizeof(double), by_value);
        median[v] = times[v][ROUNDS / 2];
    }
    if (rank == 0)
        printf("| %d | %s | %.1f ms | %.1f ms | %.1f ms | %.2f |\n", side,
               starpu_sched_ctx_get_sched_policy(0)->policy_name, median[COMPUTATION],
               median[EXCHANGE], median[OVERLAPPED],
               median[OVERLAPPED] / (median[COMPUTATION] + median[EXCHANGE]));

    model_destroy(&m);
    check(gw_engine_destroy(engine));
    starpu_shutdown();
    return MPI_Finalize();
}
