/* A communicator: the ranks of one engine, with their transport, their tags and their failure. */
#ifndef GW_COMM_COMM_H
#define GW_COMM_COMM_H

#include "base/option_table.h"
#include "base/process.h"
#include "base/ranges.h"
#include "transport/transport.h"

#include <gradweave/counters.h>

#include <stdatomic.h>

enum {
    GW_TAG_ABORT,
    GW_TAG_WAITING,
    GW_TAG_LEAVING,
    GW_TAG_BOOTSTRAP,
    GW_FIRST_NEGOTIATION_TAG,
    /* Negotiations take their tags in turn, so this many can be undecided at once. */
    GW_NEGOTIATION_TAGS = 1024,
    GW_FIRST_FREE_TAG = GW_FIRST_NEGOTIATION_TAG + GW_NEGOTIATION_TAGS,

    GW_COUNTERS = GW_ENGINE_PLAN_BYTES + 1
};

typedef struct gw_comm gw_comm;
struct gw_waiting;
struct gw_transfer;

/* How the layer above takes part in what a comm does. */
typedef struct gw_comm_hooks {
    /* Calls gw_progress_until(), with work of its own to do meanwhile. */
    void (*wait)(const struct gw_waiting *waiting);
    /* These two run only while the comm has an observer. */
    void (*transfer_ended)(const struct gw_transfer *transfer);
    void (*wait_ended)(gw_comm *comm);
} gw_comm_hooks;

struct gw_comm {
    gw_transport *transport;
    int rank, size;
    double timeout;
    atomic_int references;
    int *known_as; /* by rank, in a comm that the library has made of part of another */
    struct gw_topology *topology;
    gw_gpu_transport gpu_transport; /* the option */
    struct gw_links *links;         /* NULL if all GPUs' messages are staged */
    struct gw_negotiator *negotiator;
    const gw_comm_hooks *hooks; /* may be NULL */
    void *observer;             /* the hooks' own */

    gw_ranges tags;
    gw_comm *next_busy; /* among the comms that have transfers under way */

    pthread_mutex_t failure_lock;
    atomic_bool failed;
    gw_error failure;           /* fixed once `failed` is set */
    atomic_bool abort_pending;  /* peers have not yet been told of the failure */
    atomic_bool buffers_held;   /* the transport may still use the memory of a cancelled transfer */
    atomic_bool gpu_work_stuck; /* a stream timed out, so its memory must not be freed */

    int leaving_notices; /* that a rank which leaves has yet to receive */
    double unneeded_at;  /* when no peer last needed that rank */

    atomic_uint_fast64_t activity; /* grows while anything is getting done */
    atomic_int running;            /* kernels */
    atomic_int fences;             /* that a GPU has not passed */
    atomic_uint_fast64_t counters[GW_COUNTERS];
};

/* The number by which the caller knows a rank, for errors and traces. */
static inline int gw_comm_known_as(const gw_comm *comm, int rank)
{
    return comm->known_as != NULL ? comm->known_as[rank] : rank;
}

/* The comm's failure, if it has one. */
static inline gw_status gw_comm_status(const gw_comm *comm)
{
    return comm->failed ? gw_error_raise(&comm->failure) : GW_OK;
}

/* Fails unless this thread may use the comm's transport. */
gw_status gw_comm_check_thread(const gw_comm *comm);

/* Fails if the comm has failed, or this thread may not use its transport. */
gw_status gw_comm_check(const gw_comm *comm);

/* Frees `memory`, unless the transport may still use the comm's; then it is kept for ever. */
void gw_comm_dispose(const gw_comm *comm, void *memory);

/* All ranks take and return tags in the same order, and so get the same ones. */
gw_status gw_comm_take_tags(gw_comm *comm, uint64_t count, int *first);
void gw_comm_return_tags(gw_comm *comm, int first);

#endif
