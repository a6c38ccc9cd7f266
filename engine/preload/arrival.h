/*
 * Waiting for a call's other ranks. They may be held up by a message or a window of this rank's, so
 * the wait is inside MPI, which then works at its full pace.
 */
#ifndef GW_PRELOAD_ARRIVAL_H
#define GW_PRELOAD_ARRIVAL_H

#include <gradweave.h>

enum {
    GW_ARRIVAL_VALUES = 4
};

/* Returns once all ranks have called it. */
gw_status gw_await_ranks(MPI_Comm comm, double timeout);

/* The same for a communicator's first call. Each value becomes the largest of the ranks'. */
gw_status gw_meet_ranks(MPI_Comm comm, double timeout, int64_t values[GW_ARRIVAL_VALUES]);

#endif
