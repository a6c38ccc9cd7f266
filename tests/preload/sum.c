/* One large sum. The tests build this in each of the ways in which programs come by their MPI. */
#include <mpi.h>
#include <stdio.h>

#ifdef WITH_STARPU
#include <starpu.h>
#endif

enum {
    COUNT = 1 << 16
};

__attribute__((visibility("default"))) int main(int argc, char **argv)
{
    static float values[COUNT];
    int ranks;

    MPI_Init(&argc, &argv);
#ifdef WITH_STARPU
    printf("StarPU is %s\n", starpu_is_initialized() ? "on" : "off");
#endif
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    values[COUNT - 1] = 1;
#if MPI_VERSION >= 4
    MPI_Allreduce_c(MPI_IN_PLACE, values, COUNT, MPI_FLOAT, MPI_MAX, MPI_COMM_WORLD);
#else
    MPI_Allreduce(MPI_IN_PLACE, values, COUNT, MPI_FLOAT, MPI_MAX, MPI_COMM_WORLD);
#endif
    MPI_Allreduce(MPI_IN_PLACE, values, COUNT, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
    printf("the sum is %s\n", values[COUNT - 1] == (float)ranks ? "right" : "wrong");
    return MPI_Finalize();
}
