/*
 * Trains a tiled model whose kernels are StarPU tasks, and whose exchanges join their graph:
 *
 *   mpirun -np 2 build/examples/tiled [STEPS [SIDE [OPTIONS]]]
 *
 * SIDE is that of a tile, and OPTIONS are such as codec=drive.
 */
#include "model.h"
#include "start.h"

#include <gradweave/starpu.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    STEPS_A_REPORT = 10
};

static gw_engine *engine;
static char options[256];

static void check(gw_status status)
{
    if (status != GW_OK) {
        fprintf(stderr, "%s\n", gw_last_error());
        MPI_Abort(MPI_COMM_WORLD, 1);
    }
}

static void exchange(const char *name, matrix gradient)
{
    check(gw_starpu_allreduce(engine, name, gradient, options));
}

int main(int argc, char **argv)
{
    const long steps = argc > 1 ? strtol(argv[1], NULL, 10) : 100;
    const long side = argc > 2 ? strtol(argv[2], NULL, 10) : 512;
    if (steps < 1 || steps > 1000000 || side < 1 || side > 8192) {
        fprintf(stderr, "usage: tiled [STEPS up to 1000000 [SIDE up to 8192 [OPTIONS]]]\n");
        return 2;
    }
    snprintf(options, sizeof options, "op=mean %s", argc > 3 ? argv[3] : "");

    int provided, rank;
    MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &provided);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    start_starpu_on_all_ranks(NULL);
    check(gw_engine_create(MPI_COMM_WORLD, NULL, &engine));

    model m;
    model_create(&m, (int)side, rank);
    double since = MPI_Wtime();
    for (int step = 1; step <= steps; step++) {
        model_step(&m, exchange);
        if (step % STEPS_A_REPORT != 0)
            continue;
        const double loss = model_take_loss(&m) / STEPS_A_REPORT;
        check(gw_engine_status(engine));
        if (rank == 0)
            printf("step %d: loss %.4f, %.1f ms a step\n", step, loss,
                   1e3 * (MPI_Wtime() - since) / STEPS_A_REPORT);
        since = MPI_Wtime();
    }
    model_destroy(&m);

    check(gw_engine_destroy(engine));
    starpu_shutdown();
    return MPI_Finalize();
}
