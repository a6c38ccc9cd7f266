/* How a comm fails, and how its ranks tell each other. */
#include "comm/comm.h"
#include "runtime/bell.h"
#include "transport/transport.h"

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

gw_status gw_comm_check(const gw_comm *comm)
{
    if (comm->failed)
        return gw_fail(GW_ERR_STATE, "the engine has failed and can only be destroyed: %s",
                       comm->failure.text);
    return gw_mpi_check();
}

/* NOLINTBEGIN(clang-analyzer-optin.mpi.MPI-Checker): a notice is sent and never awaited. */
static void send_notices(gw_comm *comm)
{
    int finalized = 0;

    MPI_Finalized(&finalized);
    if (finalized)
        return;
    comm->pinned = true;
    for (int peer = 0; peer < comm->size; peer++) {
        MPI_Request request;
        if (peer != comm->rank && MPI_Isend(&comm->failure, sizeof comm->failure, MPI_BYTE, peer,
                                            GW_TAG_NOTICE, comm->mpi, &request) == MPI_SUCCESS)
            MPI_Request_free(&request);
    }
}
/* NOLINTEND(clang-analyzer-optin.mpi.MPI-Checker) */

/* Returns whether this is its first failure. */
static bool mark_failed(gw_comm *comm, gw_status status, bool untold)
{
    pthread_mutex_lock(&comm->failure_lock);
    const bool first = !comm->failed;
    if (first) {
        gw_error_keep(&comm->failure, status);
        comm->untold = untold;
        comm->failed = true;
    }
    pthread_mutex_unlock(&comm->failure_lock);
    return first;
}

static void unwind(gw_comm *comm, bool tell_peers)
{
    if (tell_peers && comm->mpi != MPI_COMM_NULL)
        send_notices(comm);
    gw_transport_abandon(comm);
    gw_bell_ring(&gw_callers_bell);
}

void gw_comm_fail(gw_comm *comm, gw_status status, bool tell_peers)
{
    if (mark_failed(comm, status, false))
        unwind(comm, tell_peers);
}

void gw_comm_fail_anywhere(gw_comm *comm, gw_status status)
{
    int level = MPI_THREAD_SINGLE;
    int finalized = 0;

    MPI_Finalized(&finalized);
    if (!finalized)
        MPI_Query_thread(&level);
    if (level == MPI_THREAD_MULTIPLE)
        gw_comm_fail(comm, status, true);
    else if (mark_failed(comm, status, true))
        gw_bell_ring(&gw_callers_bell);
}

void gw_comm_announce(gw_comm *comm)
{
    if (comm->failed && atomic_exchange(&comm->untold, false))
        unwind(comm, true);
}

void gw_comm_hear_notices(gw_comm *comm)
{
    MPI_Message message;
    MPI_Status from;
    gw_error notice;
    int found = 0;

    if (comm->mpi == MPI_COMM_NULL || comm->failed)
        return;
    MPI_Improbe(MPI_ANY_SOURCE, GW_TAG_NOTICE, comm->mpi, &found, &message, &from);
    if (found && MPI_Mrecv(&notice, sizeof notice, MPI_BYTE, &message, &from) == MPI_SUCCESS)
        gw_comm_fail(comm,
                     gw_fail(notice.status, "rank %d gave up: %s",
                             gw_comm_known_as(comm, from.MPI_SOURCE), notice.text),
                     false);
}

void gw_comm_dispose(const gw_comm *comm, void *memory)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static GW_ARRAY(void *) kept; /* so that leak checkers see it is meant */

    if (!comm->pinned) {
        free(memory);
        return;
    }
    pthread_mutex_lock(&lock);
    (void)gw_array_push(&kept, memory);
    pthread_mutex_unlock(&lock);
}
