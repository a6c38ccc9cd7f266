/* How a team fails, and how its ranks tell each other. */
#include "runtime/bell.h"
#include "runtime/team.h"
#include "runtime/transport.h"

#include <stdlib.h>

static bool forked;

static void note_fork(void)
{
    forked = true;
}

static void watch_for_forks(void)
{
    pthread_atfork(NULL, NULL, note_fork);
}

void gw_fork_watch(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, watch_for_forks);
}

gw_status gw_fork_check(void)
{
    return forked ? gw_fail(GW_ERR_STATE, "this process was forked from a rank, and is not one")
                  : GW_OK;
}

gw_status gw_mpi_check(void)
{
    int flag = 0;
    int level = MPI_THREAD_SINGLE;

    if (forked)
        return gw_fork_check();
    MPI_Initialized(&flag);
    if (!flag)
        return gw_fail(GW_ERR_STATE, "MPI is not initialized; call MPI_Init first");
    MPI_Finalized(&flag);
    if (flag)
        return gw_fail(GW_ERR_STATE, "MPI has been finalized; destroy engines before MPI_Finalize");
    MPI_Query_thread(&level);
    MPI_Is_thread_main(&flag);
    if (level <= MPI_THREAD_FUNNELED && !flag)
        return gw_fail(GW_ERR_STATE, "only MPI's main thread may call this; to use others, ask "
                                     "MPI_Init_thread for MPI_THREAD_MULTIPLE");
    return GW_OK;
}

gw_status gw_mpi_status(int result, const char *call)
{
    char text[MPI_MAX_ERROR_STRING] = "";
    int length = 0;

    if (result == MPI_SUCCESS)
        return GW_OK;
    MPI_Error_string(result, text, &length);
    return gw_fail(GW_ERR_MPI, "%s failed: %s", call, text);
}

gw_status gw_team_check(const gw_team *team)
{
    if (team->failed)
        return gw_fail(GW_ERR_STATE, "the engine has failed and can only be destroyed: %s",
                       team->failure.text);
    return gw_mpi_check();
}

/* NOLINTBEGIN(clang-analyzer-optin.mpi.MPI-Checker): a notice is sent and never awaited. */
static void send_notices(gw_team *team)
{
    int finalized = 0;

    MPI_Finalized(&finalized);
    if (finalized)
        return;
    team->pinned = true;
    for (int peer = 0; peer < team->size; peer++) {
        MPI_Request request;
        if (peer != team->rank && MPI_Isend(&team->failure, sizeof team->failure, MPI_BYTE, peer,
                                            GW_TAG_NOTICE, team->comm, &request) == MPI_SUCCESS)
            MPI_Request_free(&request);
    }
}
/* NOLINTEND(clang-analyzer-optin.mpi.MPI-Checker) */

/* Returns whether this is its first failure. */
static bool mark_failed(gw_team *team, gw_status status, bool untold)
{
    pthread_mutex_lock(&team->failure_lock);
    const bool first = !team->failed;
    if (first) {
        gw_error_keep(&team->failure, status);
        team->untold = untold;
        team->failed = true;
    }
    pthread_mutex_unlock(&team->failure_lock);
    return first;
}

static void unwind(gw_team *team, bool tell_peers)
{
    if (tell_peers && team->comm != MPI_COMM_NULL)
        send_notices(team);
    gw_transport_abandon(team);
    gw_bell_ring(&gw_callers_bell);
}

void gw_team_fail(gw_team *team, gw_status status, bool tell_peers)
{
    if (mark_failed(team, status, false))
        unwind(team, tell_peers);
}

void gw_team_fail_anywhere(gw_team *team, gw_status status)
{
    int level = MPI_THREAD_SINGLE;
    int finalized = 0;

    MPI_Finalized(&finalized);
    if (!finalized)
        MPI_Query_thread(&level);
    if (level == MPI_THREAD_MULTIPLE)
        gw_team_fail(team, status, true);
    else if (mark_failed(team, status, true))
        gw_bell_ring(&gw_callers_bell);
}

void gw_team_announce(gw_team *team)
{
    if (team->failed && atomic_exchange(&team->untold, false))
        unwind(team, true);
}

void gw_team_hear_notices(gw_team *team)
{
    MPI_Message message;
    MPI_Status from;
    gw_error notice;
    int found = 0;

    if (team->comm == MPI_COMM_NULL || team->failed)
        return;
    MPI_Improbe(MPI_ANY_SOURCE, GW_TAG_NOTICE, team->comm, &found, &message, &from);
    if (found && MPI_Mrecv(&notice, sizeof notice, MPI_BYTE, &message, &from) == MPI_SUCCESS)
        gw_team_fail(team,
                     gw_fail(notice.status, "rank %d gave up: %s",
                             gw_team_known_as(team, from.MPI_SOURCE), notice.text),
                     false);
}

void gw_team_dispose(const gw_team *team, void *memory)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static GW_ARRAY(void *) kept; /* so that leak checkers see it is meant */

    if (!team->pinned) {
        free(memory);
        return;
    }
    pthread_mutex_lock(&lock);
    (void)gw_array_push(&kept, memory);
    pthread_mutex_unlock(&lock);
}
