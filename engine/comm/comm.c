/* A comm's birth and end, and its tags. */
#include "comm/comm.h"

#include "comm/joining.h"
#include "comm/vote.h"
#include "runtime/starpu/session.h"
#include "runtime/trace/trace.h"
#include "topology/topology.h"

#include <stdlib.h>
#include <string.h>

static gw_status check_communicator(MPI_Comm mpi)
{
    int is_inter = 0;
    gw_status status = gw_mpi_check();

    if (status == GW_OK && mpi == MPI_COMM_NULL)
        status = gw_fail(GW_ERR_ARGUMENT, "the communicator is MPI_COMM_NULL");
    if (status == GW_OK)
        status = gw_mpi_status(MPI_Comm_test_inter(mpi, &is_inter), "MPI_Comm_test_inter");
    if (status == GW_OK && is_inter)
        status = gw_fail(GW_ERR_ARGUMENT, "the communicator is an inter-communicator");
    return status;
}

static gw_comm *allocate(MPI_Comm mpi, double timeout)
{
    gw_comm *comm = malloc(sizeof *comm);
    const int *last_tag = NULL;
    int found = 0;
    if (comm == NULL)
        return NULL;

    MPI_Comm_get_attr(MPI_COMM_WORLD, MPI_TAG_UB, &last_tag, &found);
    *comm = (gw_comm){.mpi = MPI_COMM_NULL,
                      .timeout = timeout,
                      .references = 1,
                      .last_tag = found ? *last_tag : 32767,
                      .failure_lock = PTHREAD_MUTEX_INITIALIZER};
    MPI_Comm_rank(mpi, &comm->rank);
    MPI_Comm_size(mpi, &comm->size);
    comm->poll = gw_poll_create();
    if (comm->poll != NULL)
        return comm;
    gw_comm_release(comm);
    return NULL;
}

gw_status gw_comm_create(MPI_Comm mpi, gw_status status, const gw_options *options, gw_comm **comm)
{
    gw_error mine = {0};
    gw_error_keep(&mine, status);

    status = check_communicator(mpi);
    if (status != GW_OK)
        return status;
    gw_fork_watch();
    *comm = allocate(mpi, options->timeout);
    if (*comm == NULL)
        return gw_fail_memory("an engine");

    status = gw_comm_connect(*comm, mpi);
    if (status == GW_OK)
        status = gw_comm_settle(*comm, options, &mine);
    if (status == GW_OK)
        status = gw_trace_open(*comm, options);
    if (status != GW_OK) {
        gw_comm_release(*comm);
        *comm = NULL;
    }
    return status;
}

void gw_comm_release(gw_comm *comm)
{
    int finalized = 0;

    if (--comm->references > 0)
        return;
    gw_comm_announce(comm);
    gw_trace_release(comm);
    if (comm->in_session)
        gw_session_leave();

    /* A failed comm's stray messages would reach the next communicator that took its place. */
    MPI_Finalized(&finalized);
    if (comm->mpi != MPI_COMM_NULL && !comm->failed && !finalized)
        MPI_Comm_free(&comm->mpi);
    free(comm->tags.at);
    free(comm->known_as);
    gw_topology_destroy(comm->topology);
    gw_comm_dispose(comm, comm->poll);
    gw_comm_dispose(comm, comm);
}

gw_status gw_comm_take_tags(gw_comm *comm, uint64_t count, int *first)
{
    int64_t free_from = GW_FIRST_PLAN_TAG;
    size_t place = 0;

    for (; place < comm->tags.count; place++) {
        const gw_tag_range *next = &comm->tags.at[place];
        if ((uint64_t)(next->first - free_from) >= count)
            break;
        free_from = (int64_t)next->first + next->count;
    }
    if ((uint64_t)free_from + count > (uint64_t)comm->last_tag)
        return gw_fail(GW_ERR_UNSUPPORTED,
                       "the plans need more than MPI's %d tags; raise `chunk` or free some plans",
                       comm->last_tag);
    if (!gw_array_reserve(&comm->tags, 1))
        return gw_fail_memory("a plan's tags");

    gw_tag_range *range = &comm->tags.at[place];
    memmove(range + 1, range, (comm->tags.count++ - place) * sizeof *range);
    *range = (gw_tag_range){(int)free_from, (int)count};
    *first = range->first;
    return GW_OK;
}

void gw_comm_return_tags(gw_comm *comm, int first)
{
    for (size_t place = 0; place < comm->tags.count; place++) {
        gw_tag_range *range = &comm->tags.at[place];
        if (range->first == first) {
            memmove(range, range + 1, (--comm->tags.count - place) * sizeof *range);
            return;
        }
    }
}
