/* Average a gradient over all ranks, one bit a value: mpirun -np 2 build/examples/allreduce */
#include <gradweave.h>
#include <stdio.h>

int main(int argc, char **argv)
{
    int rank;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);

    gw_engine *engine;
    float grad[2] = {(float)rank + 1, -2};
    if (gw_engine_create(MPI_COMM_WORLD, NULL, &engine) != GW_OK ||
        gw_allreduce(engine, "grad", grad, grad, 2, GW_F32, "codec=1bit, op=mean") != GW_OK ||
        gw_engine_destroy(engine) != GW_OK) {
        fprintf(stderr, "%s\n", gw_last_error());
        MPI_Abort(MPI_COMM_WORLD, 1);
    }
    printf("rank %d: %g %g\n", rank, grad[0], grad[1]);
    return MPI_Finalize();
}
