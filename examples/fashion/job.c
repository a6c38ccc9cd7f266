#include "job.h"

#include "cores.h"

#include <cblas.h>
#include <stdlib.h>

bool succeeded(gw_status status, problem *why)
{
    if (status == GW_ERR_TIMEOUT || status == GW_ERR_MPI) {
        /* MPI_Finalize() would wait for the rank that is lost. */
        fprintf(stderr, "the job stops: %s\n", gw_last_error());
        MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
    }
    return status == GW_OK || FAIL(why, "%s", gw_last_error());
}

bool all_succeeded(bool ok, problem *why)
{
    int rank;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);

    int first = ok ? INT_MAX : rank;
    MPI_Allreduce(MPI_IN_PLACE, &first, 1, MPI_INT, MPI_MIN, MPI_COMM_WORLD);
    if (first == INT_MAX)
        return ok;
    MPI_Bcast(why->text, sizeof why->text, MPI_CHAR, first, MPI_COMM_WORLD);
    return false;
}

void limit_blas_threads(void)
{
    const int cores = own_cores(MPI_COMM_WORLD);

    if (cores < openblas_get_num_threads())
        openblas_set_num_threads(cores);
}
