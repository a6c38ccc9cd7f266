/*
 * The order of a pipeline's passes, laid on a timeline on which transfers take no time.
 *
 * The ranks here are those of one replica, numbered along the pipeline: stage s runs on rank
 * s mod `ranks`. A forward pass takes one tick, and so does each half of a backward pass.
 */
#ifndef GW_GRAPHS_PIPELINE_SCHEDULE_H
#define GW_GRAPHS_PIPELINE_SCHEDULE_H

#include "base/options.h"

typedef enum gw_pass_kind {
    GW_PASS_FORWARD,
    GW_PASS_BACKWARD,
    GW_PASS_WEIGHT,
    GW_PASS_KINDS
} gw_pass_kind;

typedef struct gw_scheduled_pass {
    int stage;
    gw_pass_kind kind;
    int microbatch;
    int start, end; /* in ticks */
    int next;       /* the index of the same rank's next pass; `count` after its last */
} gw_scheduled_pass;

typedef struct gw_schedule {
    gw_schedule_id id;
    int stages, microbatches, ranks;
    gw_pass_kind last_kind; /* the pass that ends a micro-batch's stay at a stage */

    gw_scheduled_pass *passes; /* by their start, so each comes after those that it waits for */
    int count;
    int *firsts; /* by rank: the index of its first pass */
    int *ends;   /* by stage, kind and micro-batch */
    int ticks;
} gw_schedule;

/* Only `interleaved` has more stages than ranks. Free `schedule` whatever this returns. */
gw_status gw_schedule_make(gw_schedule_id id, int stages, int microbatches, int ranks,
                           gw_schedule *schedule);
void gw_schedule_free(gw_schedule *schedule);

/* The most micro-batches at once that have begun `kind` at stage `from`, but not left stage `to`.
 */
int gw_schedule_in_flight(const gw_schedule *schedule, gw_pass_kind kind, int from, int to);

/* The most micro-batches whose activations `stage` holds at once. */
static inline int gw_schedule_held(const gw_schedule *schedule, int stage)
{
    return gw_schedule_in_flight(schedule, GW_PASS_FORWARD, stage, stage);
}

/* The share of the ranks' time in which they wait. */
double gw_schedule_idle_share(const gw_schedule *schedule);

/* "forward", "backward" or "weight". */
const char *gw_pass_name(gw_pass_kind kind);

#endif
