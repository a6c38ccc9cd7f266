#include "cli/job.h"

#include "base/error.h"

#include <stdlib.h>

static bool joined, apart;
static int rank;
static int ranks = 1;

bool cli_launched(void)
{
    return !apart && (getenv("OMPI_COMM_WORLD_SIZE") != NULL || getenv("PMIX_RANK") != NULL ||
                      getenv("PMI_RANK") != NULL);
}

void cli_stay_apart(void)
{
    apart = true;
}

void cli_join(void)
{
    /* The level that most programs ask for, so that MPI's own calls pay for no locks. */
    cli_join_at(MPI_THREAD_FUNNELED);
}

void cli_join_at(int thread_level)
{
    int provided;

    if (joined)
        return;
    MPI_Init_thread(NULL, NULL, thread_level, &provided);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    joined = true;
}

void cli_leave(void)
{
    if (!joined)
        return;
    /* The launcher ends the job when one rank exits with a failure, so rank 0 must be done. */
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Finalize();
    joined = false;
}

int cli_rank(void)
{
    return rank;
}

int cli_ranks(void)
{
    return ranks;
}

bool cli_speaks(void)
{
    if (cli_launched())
        cli_join();
    return rank == 0;
}

gw_status cli_agree(gw_status status)
{
    gw_error error = {0};
    int first = status != GW_OK ? rank : ranks;

    if (!joined)
        return status;
    gw_error_keep(&error, status);
    MPI_Allreduce(MPI_IN_PLACE, &first, 1, MPI_INT, MPI_MIN, MPI_COMM_WORLD);
    if (first < ranks)
        MPI_Bcast(&error, sizeof error, MPI_BYTE, first, MPI_COMM_WORLD);
    return gw_error_raise(&error);
}
