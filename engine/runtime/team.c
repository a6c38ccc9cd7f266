/* A team's birth and end, and its tags. */
#include "runtime/team.h"

#include "runtime/joining.h"
#include "runtime/session.h"
#include "runtime/trace.h"
#include "runtime/vote.h"
#include "topology/topology.h"

#include <stdlib.h>
#include <string.h>

static gw_status check_communicator(MPI_Comm comm)
{
    int is_inter = 0;
    gw_status status = gw_mpi_check();

    if (status == GW_OK && comm == MPI_COMM_NULL)
        status = gw_fail(GW_ERR_ARGUMENT, "the communicator is MPI_COMM_NULL");
    if (status == GW_OK)
        status = gw_mpi_status(MPI_Comm_test_inter(comm, &is_inter), "MPI_Comm_test_inter");
    if (status == GW_OK && is_inter)
        status = gw_fail(GW_ERR_ARGUMENT, "the communicator is an inter-communicator");
    return status;
}

static gw_team *allocate(MPI_Comm comm, double timeout)
{
    gw_team *team = malloc(sizeof *team);
    const int *last_tag = NULL;
    int found = 0;
    if (team == NULL)
        return NULL;

    MPI_Comm_get_attr(MPI_COMM_WORLD, MPI_TAG_UB, &last_tag, &found);
    *team = (gw_team){.comm = MPI_COMM_NULL,
                      .timeout = timeout,
                      .references = 1,
                      .last_tag = found ? *last_tag : 32767,
                      .failure_lock = PTHREAD_MUTEX_INITIALIZER};
    MPI_Comm_rank(comm, &team->rank);
    MPI_Comm_size(comm, &team->size);
    team->poll = gw_poll_create();
    if (team->poll != NULL)
        return team;
    gw_team_release(team);
    return NULL;
}

gw_status gw_team_create(MPI_Comm comm, gw_status status, const gw_options *options, gw_team **team)
{
    gw_error mine = {0};
    gw_error_keep(&mine, status);

    status = check_communicator(comm);
    if (status != GW_OK)
        return status;
    gw_fork_watch();
    *team = allocate(comm, options->timeout);
    if (*team == NULL)
        return gw_fail_memory("an engine");

    status = gw_team_connect(*team, comm);
    if (status == GW_OK)
        status = gw_team_settle(*team, options, &mine);
    if (status == GW_OK)
        status = gw_trace_open(*team, options);
    if (status != GW_OK) {
        gw_team_release(*team);
        *team = NULL;
    }
    return status;
}

void gw_team_release(gw_team *team)
{
    int finalized = 0;

    if (--team->references > 0)
        return;
    gw_team_announce(team);
    gw_trace_release(team);
    if (team->in_session)
        gw_session_leave();

    /* A failed team's stray messages would reach the next communicator that took its place. */
    MPI_Finalized(&finalized);
    if (team->comm != MPI_COMM_NULL && !team->failed && !finalized)
        MPI_Comm_free(&team->comm);
    free(team->tags.at);
    free(team->known_as);
    gw_topology_destroy(team->topology);
    gw_team_dispose(team, team->poll);
    gw_team_dispose(team, team);
}

gw_status gw_team_take_tags(gw_team *team, uint64_t count, int *first)
{
    int64_t free_from = GW_FIRST_PLAN_TAG;
    size_t place = 0;

    for (; place < team->tags.count; place++) {
        const gw_tag_range *next = &team->tags.at[place];
        if ((uint64_t)(next->first - free_from) >= count)
            break;
        free_from = (int64_t)next->first + next->count;
    }
    if ((uint64_t)free_from + count > (uint64_t)team->last_tag)
        return gw_fail(GW_ERR_UNSUPPORTED,
                       "the plans need more than MPI's %d tags; raise `chunk` or free some plans",
                       team->last_tag);
    if (!gw_array_reserve(&team->tags, 1))
        return gw_fail_memory("a plan's tags");

    gw_tag_range *range = &team->tags.at[place];
    memmove(range + 1, range, (team->tags.count++ - place) * sizeof *range);
    *range = (gw_tag_range){(int)free_from, (int)count};
    *first = range->first;
    return GW_OK;
}

void gw_team_return_tags(gw_team *team, int first)
{
    for (size_t place = 0; place < team->tags.count; place++) {
        gw_tag_range *range = &team->tags.at[place];
        if (range->first == first) {
            memmove(range, range + 1, (--team->tags.count - place) * sizeof *range);
            return;
        }
    }
}
