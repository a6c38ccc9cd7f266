/* The ranks of one engine: their private communicator, their tags, and whether they have failed. */
#ifndef GW_COMM_COMM_H
#define GW_COMM_COMM_H

#include "base/array.h"
#include "base/options.h"

#include <gradweave.h>

#include <pthread.h>
#include <stdatomic.h>

enum {
    GW_TAG_VOTE,
    GW_TAG_NOTICE,
    GW_FIRST_PLAN_TAG,

    GW_COUNTERS = GW_ENGINE_PLAN_BYTES + 1
};

typedef struct gw_tag_range {
    int first, count;
} gw_tag_range;

typedef struct gw_comm {
    MPI_Comm mpi;
    int rank, size;
    double timeout;
    atomic_int references;
    bool in_session;
    struct gw_topology *topology;
    struct gw_poll *poll;
    int *known_as; /* by rank, in a comm that the library has made of part of another */

    struct gw_trace *trace;  /* NULL unless it is traced */
    atomic_int unread_spans; /* of the trace, that a GPU has not passed */

    int last_tag;
    GW_ARRAY(gw_tag_range) tags; /* in use, ascending */

    pthread_mutex_t failure_lock;
    atomic_bool failed;
    gw_error failure;     /* fixed once `failed` is set */
    atomic_bool untold;   /* of the failure, the peers and the transport have yet to hear */
    atomic_bool pinned;   /* MPI may still use memory that belongs to the comm or its plans */
    atomic_bool stranded; /* a GPU may: work that is queued there was given up on */

    atomic_uint_fast64_t activity; /* grows while anything is getting done */
    atomic_int running;            /* kernels */
    atomic_int fences;             /* that a GPU has not passed */
    atomic_uint_fast64_t counters[GW_COUNTERS];
} gw_comm;

/* Fails in a process that was forked from one with an engine: it has none of the threads, and would
 * corrupt the memory that MPI shares. */
gw_status gw_fork_check(void);

/* Starts to watch for that. */
void gw_fork_watch(void);

/* Fails unless MPI is running and this thread may call it. */
gw_status gw_mpi_check(void);

/* Turns an MPI result into a status. */
gw_status gw_mpi_status(int result, const char *call);

/* Collective. `status` is this rank's so far: if any has failed, all do. */
gw_status gw_comm_create(MPI_Comm mpi, gw_status status, const gw_options *options, gw_comm **comm);

static inline gw_comm *gw_comm_retain(gw_comm *comm)
{
    comm->references++;
    return comm;
}

/* The number by which the caller knows a rank, for errors and traces. */
static inline int gw_comm_known_as(const gw_comm *comm, int rank)
{
    return comm->known_as != NULL ? comm->known_as[rank] : rank;
}

void gw_comm_release(gw_comm *comm);

/* Fails unless the comm can communicate from this thread. */
gw_status gw_comm_check(const gw_comm *comm);

/*
 * Ends the comm for good with the thread's last error: its pending and future transfers complete
 * at once, undone. With `tell_peers`, the others are asked to give up too.
 */
void gw_comm_fail(gw_comm *comm, gw_status status, bool tell_peers);

/* The same, telling the peers, from a thread that may not be allowed to call MPI. */
void gw_comm_fail_anywhere(gw_comm *comm, gw_status status);

/* From a thread that is: does what that had to leave undone. */
void gw_comm_announce(gw_comm *comm);

/* Fails the comm if a peer has said that it gave up. */
void gw_comm_hear_notices(gw_comm *comm);

/* Frees `memory`, unless MPI may still use the comm's; then it is kept until the process ends. */
void gw_comm_dispose(const gw_comm *comm, void *memory);

/* All ranks take and return tags in the same order, and so get the same ones. */
gw_status gw_comm_take_tags(gw_comm *comm, uint64_t count, int *first);
void gw_comm_return_tags(gw_comm *comm, int first);

#endif
