/* The ranks of one engine: their private communicator, their tags, and whether they have failed. */
#ifndef GW_RUNTIME_TEAM_H
#define GW_RUNTIME_TEAM_H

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

typedef struct gw_team {
    MPI_Comm comm;
    int rank, size;
    double timeout;
    atomic_int references;
    bool in_session;
    struct gw_topology *topology;
    struct gw_poll *poll;
    int *known_as; /* by rank, in a team that the library has made of part of another */

    struct gw_trace *trace;   /* NULL unless it is traced */
    atomic_int unread_stints; /* of the trace, that a GPU has not passed */

    int last_tag;
    GW_ARRAY(gw_tag_range) tags; /* in use, ascending */

    pthread_mutex_t failure_lock;
    atomic_bool failed;
    gw_error failure;     /* fixed once `failed` is set */
    atomic_bool untold;   /* of the failure, the peers and the transport have yet to hear */
    atomic_bool pinned;   /* MPI may still use memory that belongs to the team or its plans */
    atomic_bool stranded; /* a GPU may: work that is queued there was given up on */

    atomic_uint_fast64_t activity; /* grows while anything is getting done */
    atomic_int running;            /* kernels */
    atomic_int fences;             /* that a GPU has not passed */
    atomic_uint_fast64_t counters[GW_COUNTERS];
} gw_team;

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
gw_status gw_team_create(MPI_Comm comm, gw_status status, const gw_options *options,
                         gw_team **team);

static inline gw_team *gw_team_retain(gw_team *team)
{
    team->references++;
    return team;
}

/* The number by which the caller knows a rank, for errors and traces. */
static inline int gw_team_known_as(const gw_team *team, int rank)
{
    return team->known_as != NULL ? team->known_as[rank] : rank;
}

void gw_team_release(gw_team *team);

/* Fails unless the team can communicate from this thread. */
gw_status gw_team_check(const gw_team *team);

/*
 * Ends the team for good with the thread's last error: its pending and future transfers complete
 * at once, undone. With `tell_peers`, the others are asked to give up too.
 */
void gw_team_fail(gw_team *team, gw_status status, bool tell_peers);

/* The same, telling the peers, from a thread that may not be allowed to call MPI. */
void gw_team_fail_anywhere(gw_team *team, gw_status status);

/* From a thread that is: does what that had to leave undone. */
void gw_team_announce(gw_team *team);

/* Fails the team if a peer has said that it gave up. */
void gw_team_hear_notices(gw_team *team);

/* Frees `memory`, unless MPI may still use the team's; then it is kept until the process ends. */
void gw_team_dispose(const gw_team *team, void *memory);

/* All ranks take and return tags in the same order, and so get the same ones. */
gw_status gw_team_take_tags(gw_team *team, uint64_t count, int *first);
void gw_team_return_tags(gw_team *team, int first);

#endif
