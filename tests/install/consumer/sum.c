/* A user's C program: sums 1, 2, ... over the ranks. */
#include <gradweave.h>
#include <stdio.h>

int main(int argc, char **argv)
{
    int ranks, rank;
    MPI_Init(&argc, &argv);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);

    gw_engine *engine;
    double sum = rank + 1;
    if (gw_engine_create(MPI_COMM_WORLD, NULL, &engine) != GW_OK ||
        gw_allreduce(engine, "sum", &sum, &sum, 1, GW_F64, NULL) != GW_OK ||
        gw_engine_destroy(engine) != GW_OK) {
        fprintf(stderr, "%s\n", gw_last_error());
        return 1;
    }
    MPI_Finalize();
    return 2 * sum == ranks * (ranks + 1) ? 0 : 1;
}
