/* A team's birth and end, and its tags. */
#include "runtime/team.h"

#include "runtime/progress.h"
#include "runtime/session.h"
#include "runtime/vote.h"
#include "topology/site.h"

#include <stdlib.h>
#include <string.h>

typedef struct joining {
    gw_team *team;
    MPI_Request request;
    int result;
} joining;

static bool has_joined(void *context)
{
    joining *j = context;
    int done = 0;

    if (j->result == MPI_SUCCESS)
        j->result = MPI_Test(&j->request, &done, MPI_STATUS_IGNORE);
    return done || j->result != MPI_SUCCESS || j->team->failed;
}

static void describe_joining(void *context, gw_text *text)
{
    (void)context;
    gw_text_add(text, "gw_engine_create, which not every rank has called");
}

/* MPI's blocking collectives have no timeout, so set-up uses the others. */
static gw_status await(joining *j, const char *call)
{
    gw_team *team = j->team;

    gw_wait(&(gw_waiting){team, team->timeout, has_joined, describe_joining, j});
    if (j->result != MPI_SUCCESS)
        gw_team_fail(team, gw_mpi_status(j->result, call), false);
    team->pinned = team->failed;
    return gw_error_raise(&team->failure);
}

/* NOLINTBEGIN(clang-analyzer-optin.mpi.MPI-Checker): await() completes the requests. */
static gw_status connect_ranks(gw_team *team, MPI_Comm comm)
{
    /* Its own allocation: MPI writes the handle whenever the duplication ends. */
    MPI_Comm *copy = malloc(sizeof(MPI_Comm));
    joining j = {.team = team};
    if (copy == NULL)
        return gw_fail_memory("an engine");

    j.result = MPI_Comm_idup(comm, copy, &j.request);
    const gw_status status = await(&j, "MPI_Comm_idup");
    if (status == GW_OK) {
        team->comm = *copy;
        MPI_Comm_set_errhandler(team->comm, MPI_ERRORS_RETURN);
    }
    gw_team_dispose(team, copy);
    return status;
}

static gw_status gather_sites(gw_team *team)
{
    joining j = {.team = team};
    j.result = MPI_Iallgather(MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, team->sites, sizeof(gw_site),
                              MPI_BYTE, team->comm, &j.request);
    return await(&j, "MPI_Iallgather");
}
/* NOLINTEND(clang-analyzer-optin.mpi.MPI-Checker) */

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
    team->sites = gw_zeroed((size_t)team->size, sizeof *team->sites);
    team->poll = gw_poll_create();
    if (team->sites != NULL && team->poll != NULL)
        return team;
    gw_team_release(team);
    return NULL;
}

static gw_status set_up(gw_team *team, MPI_Comm comm, gw_error *mine, int threads)
{
    gw_error_keep(mine, gw_site_detect(&team->sites[team->rank]));
    gw_status status = connect_ranks(team, comm);
    if (status == GW_OK)
        status = gather_sites(team);
    if (status != GW_OK)
        return status;

    if (mine->status == GW_OK) {
        if (threads == 0)
            threads = gw_site_share(team->sites, team->size, team->rank);
        gw_error_keep(mine, gw_session_join(threads));
        team->in_session = mine->status == GW_OK;
    }
    const gw_motion motion = gw_motion_make("gw_engine_create", NULL);
    return gw_vote(team, gw_error_raise(mine), &motion, team->timeout, NULL);
}

gw_status gw_team_create(MPI_Comm comm, gw_status status, const gw_options *options, gw_team **team)
{
    gw_error mine = {0};
    gw_error_keep(&mine, status);

    status = check_communicator(comm);
    if (status != GW_OK)
        return status;
    *team = allocate(comm, options->timeout);
    if (*team == NULL)
        return gw_fail_memory("an engine");

    status = set_up(*team, comm, &mine, (int)options->threads);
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
    if (team->in_session)
        gw_session_leave();

    /* A failed team's stray messages would reach the next communicator that took its place. */
    MPI_Finalized(&finalized);
    if (team->comm != MPI_COMM_NULL && !team->failed && !finalized)
        MPI_Comm_free(&team->comm);
    free(team->tags.at);
    gw_team_dispose(team, team->sites);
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
