/* Pulls weights toward the mean of all ranks' targets: mpirun -np 2 build/examples/fit */
#include <gradweave.h>
#include <math.h>
#include <stdio.h>

#define LAYERS 2
#define WIDTH 100000

static float weight[LAYERS][WIDTH], grad[LAYERS][WIDTH];

static void check(gw_status status)
{
    if (status != GW_OK) {
        fprintf(stderr, "%s\n", gw_last_error());
        MPI_Abort(MPI_COMM_WORLD, 1);
    }
}

int main(int argc, char **argv)
{
    int provided, rank, ranks;
    MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &provided);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);

    gw_engine *engine;
    gw_sync *sync;
    const char *name[LAYERS] = {"hidden", "output"};
    check(gw_engine_create(MPI_COMM_WORLD, NULL, &engine));
    check(gw_sync_create(engine, "codec=drive, op=mean", &sync));
    for (int l = 0; l < LAYERS; l++)
        check(gw_sync_add(sync, name[l], grad[l], WIDTH, GW_F32, NULL, NULL)); /* index l */
    check(gw_sync_commit(sync));

    for (int step = 0; step < 200; step++) {
        for (int l = LAYERS - 1; l >= 0; l--) { /* the backward pass */
            for (int i = 0; i < WIDTH; i++)
                grad[l][i] = weight[l][i] - (float)(rank + 1);
            check(gw_sync_ready(sync, l)); /* grad[l] travels from here on */
        }
        check(gw_sync_wait(sync)); /* grad now holds the mean over the ranks */
        for (int l = 0; l < LAYERS; l++)
            for (int i = 0; i < WIDTH; i++)
                weight[l][i] -= grad[l][i] / (float)(step + 1);
    }
    const double best = (ranks + 1) / 2.0;
    printf("rank %d has %.2f, and the best is %.2f\n", rank, weight[0][0], best);

    check(gw_sync_destroy(sync));
    check(gw_engine_destroy(engine));
    MPI_Finalize();
    return fabs(weight[0][0] - best) < 0.1 * best ? 0 : 1;
}
