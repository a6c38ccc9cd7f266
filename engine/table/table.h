/* What a table is made of. */
#ifndef GW_TABLE_TABLE_H
#define GW_TABLE_TABLE_H

#include "collectives/request.h"
#include "graphs/table/table.h"
#include "runtime/plan.h"
#include "table/gpu.h"
#include "table/mirror.h"

#include <sys/queue.h>

/* A call on this rank, from its start until its result has been taken. */
typedef struct gw_table_call {
    gw_request request;
    gw_table *table;
    gw_table_args args;
    uint64_t after; /* how many calls of the other FIFO must end first */
    gw_watch watch;

    /* A call with arrays on a GPU begins at a fence in the caller's stream, so no kernel waits. */
    gw_device *held_by; /* the GPU, until the fence has passed */
    gw_fence fence;

    bool begun;
    atomic_bool ended;
    gw_table_counts total, before; /* once it has ended: as in gw_table_rank */
    LIST_ENTRY(gw_table_call) among_open;
} gw_table_call;

/* Calls that run one after another, as the rounds of one plan. */
typedef struct gw_table_fifo {
    gw_plan *plan;
    gw_kernel split;
    gw_table_rank local;
    gw_gpu_batch *gpu_batch; /* once a call has had its arrays on a GPU */
    gw_table_mirror *mirror; /* from then on, or from the start if the shard is there */

    uint64_t queued, ended;
} gw_table_fifo;

struct gw_table {
    gw_comm *comm;
    char *name;
    size_t dim;
    gw_options options;
    gw_shard *shard;
    gw_gpu_shard *gpu_shard; /* with device=cuda */

    uint64_t pushes_begun;
    uint64_t barrier; /* calls of the main FIFO, up to the last that no pull may overtake */
    LIST_HEAD(, gw_table_call) open; /* the requests that the caller has not completed */

    gw_queue queue;
    gw_table_fifo fifos[GW_FIFOS]; /* the express one only with `staleness`, for pulls */
    size_t in_flight;              /* steps and fences whose callback is still to come */
};

/* NULL unless its messages take relays. */
static inline const gw_topology *gw_table_routes(const gw_table *table)
{
    return table->options.relay == GW_RELAY_ON ? table->comm->topology : NULL;
}

/* launch.c */

gw_table_fifo *gw_table_fifo_for(gw_table *table, gw_table_op op);

/* Starts a call, which needs only its args, and must stay until it has ended. */
void gw_table_submit(gw_table *table, gw_table_call *call);

/* Works on a call, to its end if `block` is set. Returns whether it has its result. */
bool gw_table_advance(gw_table_call *call, bool block);

/* Waits until all calls have ended, and no other thread has anything to do with the table. */
void gw_table_drain(gw_table *table);

/* The callback of a FIFO's plan. */
void gw_table_step_ended(void *table, uint64_t step);

/* calls.c */

/* Fails unless `table` can take a collective call from this thread. */
gw_status gw_table_check(const gw_table *table);

/* A whole call, which needs only its args. `status` is this rank's so far. */
gw_status gw_table_run(gw_table *table, gw_table_call *call, gw_status status);

/* Leaves each request, which must have ended, with its result alone. Returns how many there are. */
size_t gw_table_disown_requests(gw_table *table);

/* Adds the call and the table to the text of an error. */
gw_status gw_table_blame(const gw_table *table, const char *call, gw_status status);

#endif
