#include "python/native/exit.h"

#include "base/array.h"
#include "base/clock.h"
#include "base/error.h"
#include "python/native/bridge.h"
#include "transport/mpi/mpi_transport.h"

#include <gradweave.h>

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum {
    FAILING_RANK_SECONDS = 5,   /* for its peers to exit too, before it ends the job */
    FAILED_ENGINE_SECONDS = 60, /* for MPI to end, when a peer may be gone for good */
    POLL_MICROSECONDS = 5000
};

/* For a message to find its receive. */
static const double STRAY_SECONDS = 1;

typedef struct waiting {
    gw_py_farewell *farewell; /* NULL once it is over */
    double quiet_at;
} waiting;

static struct {
    const gw_py_leftover *leftovers;
    waiting *waits; /* by leftover */
    size_t count;
    bool ends_mpi, any_failed;
} rank;

static volatile sig_atomic_t exit_status;

/* Whether the wait goes on. Fails the engine if a peer has made a call that needs this rank. */
static bool keeps_waiting(gw_engine *engine, waiting *wait)
{
    const gw_py_news news = gw_py_farewell_poll(wait->farewell);

    if (news == GW_PY_OVER)
        wait->farewell = NULL;
    else if (news == GW_PY_NONE)
        wait->quiet_at = gw_now();
    else if (gw_now() - wait->quiet_at > STRAY_SECONDS)
        gw_py_engine_fail(engine, "the process has exited");
    return news != GW_PY_OVER;
}

/* However long they work. */
static void wait_for_peers(void)
{
    for (size_t i = 0; i < rank.count; i++) {
        rank.waits[i].quiet_at = gw_now();
        if (rank.leftovers[i].engine != NULL)
            gw_py_farewell_start(rank.leftovers[i].engine, &rank.waits[i].farewell);
    }
    for (;;) {
        bool waits = false;
        for (size_t i = 0; i < rank.count; i++)
            if (rank.waits[i].farewell != NULL)
                waits |= keeps_waiting(rank.leftovers[i].engine, &rank.waits[i]);
        if (!waits)
            return;
        usleep(POLL_MICROSECONDS);
    }
}

static gw_status destroy(const gw_py_leftover *leftover)
{
    if (leftover->engine == NULL)
        return leftover->sync != NULL ? gw_sync_destroy(leftover->sync)
                                      : gw_table_destroy(leftover->table);
    rank.any_failed |= gw_py_engine_has_failed(leftover->engine);
    return gw_engine_destroy(leftover->engine);
}

static void close_leftovers(void)
{
    const size_t count = rank.count;

    wait_for_peers();
    rank.count = 0;
    for (size_t i = 0; i < count; i++) {
        const gw_status status = destroy(&rank.leftovers[i]);
        /* Steps that nobody waited for can no longer matter. */
        if (status == GW_OK || status == GW_ERR_STATE || status == GW_ERR_MISMATCH)
            continue;
        fprintf(stderr, "gradweave, at exit: %s\n", gw_last_error());
        if (gw_py_mpi_is_running() && gw_py_mpi_world_size() > 1)
            gw_py_mpi_abort();
    }
    if (rank.any_failed && exit_status == 0) {
        signal(SIGALRM, SIG_DFL);
        alarm(FAILED_ENGINE_SECONDS);
    }
}

/* MPI_Finalize() begins by deleting the attributes of MPI_COMM_SELF, the newest first. */
static int before_mpi_ends(MPI_Comm self, int key, void *value, void *context)
{
    (void)self;
    (void)key;
    (void)value;
    (void)context;
    gw_mpi_expect_end();
    close_leftovers();
    return MPI_SUCCESS;
}

/* The launcher then ends the other ranks, which may be waiting for this one outside the library. */
static void stop_waiting(int number)
{
    (void)number;
    _exit(exit_status);
}

static void at_exit(int status, void *context)
{
    (void)context;
    exit_status = status & 0xff;
    if (exit_status != 0 && gw_py_mpi_is_running() && gw_py_mpi_world_size() > 1) {
        fflush(NULL);
        signal(SIGALRM, stop_waiting);
        alarm(FAILING_RANK_SECONDS);
    }
    close_leftovers();
    if (rank.ends_mpi && gw_py_mpi_is_running())
        gw_py_mpi_end();
}

gw_status gw_py_leave_at_exit(const gw_py_leftover *leftovers, size_t count, bool ends_mpi,
                              bool any_failed)
{
    int key = MPI_KEYVAL_INVALID;

    rank.waits = gw_zeroed(count, sizeof *rank.waits);
    if (rank.waits == NULL || on_exit(at_exit, NULL) != 0)
        return gw_fail_memory("an exit handler");
    rank.leftovers = leftovers;
    rank.count = count;
    rank.ends_mpi = ends_mpi;
    rank.any_failed = any_failed;
    if (count > 0 && gw_py_mpi_is_running()) {
        MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, before_mpi_ends, &key, NULL);
        MPI_Comm_set_attr(MPI_COMM_SELF, key, NULL);
    }
    return GW_OK;
}
