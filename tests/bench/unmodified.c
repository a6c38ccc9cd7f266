/*
 * A plain MPI program that times MPI_Allreduce() under `gradweave run`, in turns with the MPI
 * library's own. It prints the two medians and their ratio or difference, as cells of a row.
 *
 *   bench_unmodified COUNT    that many floats on all ranks
 *   bench_unmodified          one value on one rank, which is passed on
 */
#include <dlfcn.h>
#include <math.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    TURNS = 9,
    PASSED_CALLS = 1000000
};

typedef int allreduce_fn(const void *, void *, int, MPI_Datatype, MPI_Op, MPI_Comm);

static allreduce_fn *mpis_own(void)
{
    allreduce_fn *found = NULL;
    Dl_info mpi;

    if (dladdr(dlsym(RTLD_NEXT, "PMPI_Init"), &mpi) != 0)
        *(void **)&found = dlsym(dlopen(mpi.dli_fname, RTLD_NOW), "PMPI_Allreduce");
    if (found == NULL)
        abort();
    return found;
}

/* The slowest rank's, for one call. */
static double seconds_of(allreduce_fn *allreduce, const float *in, float *out, int count, int calls,
                         MPI_Comm comm)
{
    double slowest;

    MPI_Barrier(comm);
    const double began = MPI_Wtime();
    for (int i = 0; i < calls; i++)
        allreduce(in, out, count, MPI_FLOAT, MPI_SUM, comm);
    MPI_Reduce(&(double){(MPI_Wtime() - began) / calls}, &slowest, 1, MPI_DOUBLE, MPI_MAX, 0, comm);
    return slowest;
}

static int ascending(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

int main(int argc, char **argv)
{
    const int count = argc > 1 ? (int)strtol(argv[1], NULL, 10) : 1;
    const int calls = argc > 1 ? 1 + (1 << 21) / count : PASSED_CALLS;
    float *in = malloc(2 * sizeof(float) * count);
    double seconds[2][TURNS + 1];
    int rank;

    if (in == NULL)
        return EXIT_FAILURE;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    allreduce_fn *contenders[] = {mpis_own(), MPI_Allreduce};
    srand48(rank);
    for (int i = 0; i < count; i++)
        in[i] = (float)(sqrt(-2 * log(1 - drand48())) * cos(2 * M_PI * drand48()));

    /* The first turn makes the engine and the plan. */
    for (int turn = 0; turn <= TURNS; turn++)
        for (int c = 0; c < 2; c++)
            seconds[c][turn] = seconds_of(contenders[c], in, in + count, count, calls,
                                          argc > 1 ? MPI_COMM_WORLD : MPI_COMM_SELF);
    for (int c = 0; c < 2; c++)
        qsort(seconds[c] + 1, TURNS, sizeof(double), ascending);

    const double own = seconds[0][1 + TURNS / 2], served = seconds[1][1 + TURNS / 2];
    if (rank == 0 && argc > 1)
        printf("%.4g ms | %.4g ms | %.3gx |\n", 1e3 * own, 1e3 * served, own / served);
    else if (rank == 0)
        printf("%.1f ns | %.1f ns | %.1f ns |\n", 1e9 * own, 1e9 * served, 1e9 * (served - own));
    free(in);
    return MPI_Finalize();
}
