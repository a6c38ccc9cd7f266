#include "preload/arrival.h"

#include "base/array.h"
#include "base/clock.h"
#include "base/error.h"

#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* A rank that has left the call to MPI never comes, and looks like one that is late. */
#define ADVICE "all must be under `gradweave run`, with the same --min-size and the same count"

static const double SUSPICIOUS_SECONDS = 60;

enum {
    POLLS_BEFORE_YIELD = 16
};

static gw_status await(MPI_Request *request, double began, double timeout)
{
    for (unsigned polls = 1;; polls++) {
        int done = 0;

        if (PMPI_Test(request, &done, MPI_STATUS_IGNORE) != MPI_SUCCESS)
            return gw_fail(GW_ERR_MPI, "MPI failed in the wait for the other ranks");
        if (done)
            return GW_OK;
        if (polls % POLLS_BEFORE_YIELD != 0)
            continue;
        if (gw_now() - began > timeout)
            return gw_fail(GW_ERR_TIMEOUT, "some rank has not come in %g s; " ADVICE, timeout);
        sched_yield();
    }
}

gw_status gw_await_ranks(MPI_Comm comm, double timeout)
{
    MPI_Request request;

    if (PMPI_Ibarrier(comm, &request) != MPI_SUCCESS)
        return gw_fail(GW_ERR_MPI, "MPI_Ibarrier failed");
    return await(&request, gw_now(), timeout);
}

/* Either end of a launcher's line may be the one that has the command. */
static void voice_suspicion(MPI_Comm comm)
{
    static atomic_bool said;
    int rank, ranks;

    PMPI_Comm_rank(comm, &rank);
    PMPI_Comm_size(comm, &ranks);
    if ((rank == 0 || rank == ranks - 1) && !atomic_exchange(&said, true))
        fprintf(stderr, "gradweave: MPI_Allreduce still waits: %s\n", gw_last_error());
}

gw_status gw_meet_ranks(MPI_Comm comm, double timeout, int64_t values[GW_ARRIVAL_VALUES])
{
    const size_t bytes = GW_ARRIVAL_VALUES * sizeof *values;
    const double began = gw_now();
    int64_t *largest = malloc(bytes); /* which MPI keeps after a timeout */
    MPI_Request request;

    if (largest == NULL ||
        PMPI_Iallreduce(MPI_IN_PLACE, memcpy(largest, values, bytes), GW_ARRIVAL_VALUES,
                        MPI_INT64_T, MPI_MAX, comm, &request) != MPI_SUCCESS) {
        free(largest);
        return gw_fail(GW_ERR_MPI, "MPI_Iallreduce failed");
    }
    gw_status status = await(&request, began, GW_MIN(timeout, SUSPICIOUS_SECONDS));
    if (status == GW_ERR_TIMEOUT && timeout > SUSPICIOUS_SECONDS) {
        voice_suspicion(comm);
        status = await(&request, began, timeout);
    }
    if (status == GW_OK)
        memcpy(values, largest, bytes);
    (status == GW_OK ? free : gw_abandon)(largest);
    return status;
}
