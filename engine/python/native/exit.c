#include "exit.h"

#include "mpi_glue.h"

#include <gradweave.h>

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum {
    FAILING_RANK_SECONDS = 5,  /* for its peers to exit too, before it ends the job */
    FAILED_ENGINE_SECONDS = 60 /* for MPI to end, when a peer may be gone for good */
};

static gw_py_exit rank;
static volatile sig_atomic_t exit_status;

static void check_destroyed(gw_status status)
{
    /* Steps that nobody waited for can no longer matter. */
    if (status == GW_OK || status == GW_ERR_STATE || status == GW_ERR_MISMATCH)
        return;
    fprintf(stderr, "gradweave, at exit: %s\n", gw_last_error());
    if (gw_py_mpi_state().size > 1)
        gw_py_mpi_abort();
}

/* It uses up the lists, so a second call destroys nothing. */
static void close_all(void)
{
    size_t engines = 0;

    while (rank.engines[engines] != NULL)
        engines++;
    gw_engine_leave(rank.engines, engines);
    while (*rank.syncs != NULL)
        check_destroyed(gw_sync_destroy(*rank.syncs++));
    while (*rank.tables != NULL)
        check_destroyed(gw_table_destroy(*rank.tables++));
    while (*rank.engines != NULL) {
        rank.any_failed |= gw_engine_status(*rank.engines) != GW_OK;
        check_destroyed(gw_engine_destroy(*rank.engines++));
    }
    if (rank.any_failed && exit_status == 0 && gw_py_mpi_state().running) {
        signal(SIGALRM, SIG_DFL);
        alarm(FAILED_ENGINE_SECONDS);
    }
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
    if (exit_status != 0 && (*rank.engines != NULL || gw_py_mpi_state().size > 1)) {
        fflush(NULL);
        signal(SIGALRM, stop_waiting);
        alarm(FAILING_RANK_SECONDS);
    }
    close_all();
    if (rank.ends_mpi && gw_py_mpi_state().running)
        gw_py_mpi_end();
}

bool gw_py_close_at_exit(gw_py_exit open)
{
    rank = open;
    if (*rank.engines != NULL && gw_py_mpi_state().running)
        gw_py_mpi_before_end(close_all);
    return on_exit(at_exit, NULL) == 0;
}
