/* What a table is made of. */
#ifndef GW_TABLE_TABLE_H
#define GW_TABLE_TABLE_H

#include "collectives/request.h"
#include "graphs/table/table.h"
#include "runtime/plan.h"
#include "table/gpu.h"

/* A call on this rank, from its start until its result has been taken. */
typedef struct gw_ticket {
    gw_request request;
    gw_table *table;
    gw_errand errand;
    uint64_t after; /* how many calls of the other lane must end first */
    gw_watch watch;

    /* A call with arrays on a GPU begins at a fence in the caller's stream, so no kernel waits. */
    gw_device *held_by; /* NULL once that has passed */
    gw_fence fence;

    atomic_bool ended;
    gw_holdings total, before;
    struct gw_ticket *next;                   /* in its lane */
    struct gw_ticket *next_open, **open_link; /* among the table's requests */
} gw_ticket;

/* Calls that run one after another, as the rounds of one plan. */
typedef struct gw_lane {
    gw_plan *plan;
    gw_kernel split;
    gw_party party;
    gw_gpu_batch *gpu_batch; /* once a call has had its arrays on a GPU */

    gw_ticket *first, **end;
    bool begun; /* the first of them */
    uint64_t queued, ended;
} gw_lane;

enum {
    GW_LANE_MAIN,
    GW_LANE_PULLS, /* only with `staleness`, where pulls overtake pushes */
    GW_LANES
};

struct gw_table {
    gw_comm *comm;
    char *name;
    size_t dim;
    gw_options options;
    gw_shard *shard;
    gw_gpu_shard *gpu_shard; /* with device=cuda */

    uint64_t fence;  /* calls of the main lane, up to the last that no pull may overtake */
    gw_ticket *open; /* the requests that the caller has not completed */

    pthread_mutex_t lock; /* of the lanes */
    gw_lane lanes[GW_LANES];
    bool launching;
    size_t in_flight; /* steps and fences whose callback is still to come */
};

/* table_flow.c */

gw_lane *gw_table_lane(gw_table *table, gw_verb verb);

/* Starts a call, whose ticket needs only its errand, and must stay until it has ended. */
void gw_table_submit(gw_table *table, gw_ticket *ticket);

/* Works on a call, to its end if `block` is set. Returns whether it has its result. */
bool gw_table_advance(gw_ticket *ticket, bool block);

/* Waits until all calls have ended, and no other thread has anything to do with the table. */
void gw_table_drain(gw_table *table);

/* The callback of a lane's plan. */
void gw_table_step_ended(void *table);

/* table_calls.c */

/* Fails unless `table` can take a collective call from this thread. */
gw_status gw_table_check(const gw_table *table);

/* A whole call, whose ticket needs only its errand. `status` is this rank's so far. */
gw_status gw_table_run(gw_table *table, gw_ticket *ticket, gw_status status);

/* Leaves each request, which must have ended, with its result alone. Returns how many there are. */
size_t gw_table_disown_requests(gw_table *table);

/* Adds the call and the table to the text of an error. */
gw_status gw_table_blame(const gw_table *table, const char *call, gw_status status);

#endif
