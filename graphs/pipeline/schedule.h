/*
 * The order of a pipeline's passes, laid on a timeline on which transfers take no time.
 *
 * A lane is one of a replica's ranks, and stage s runs on lane s mod `lanes`. A forward pass takes
 * one tick, and so does each half of a backward pass.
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

/* One kind of pass at one stage, which every micro-batch goes through in turn. */
typedef struct gw_stage_pass {
    int stage;
    gw_pass_kind kind;
} gw_stage_pass;

typedef struct gw_scheduled_pass {
    gw_stage_pass station;
    int microbatch;
    int start, end; /* in ticks */
} gw_scheduled_pass;

typedef struct gw_schedule {
    gw_schedule_id id;
    int stages, microbatches, lanes;
    gw_pass_kind last_kind; /* the pass that ends a micro-batch's stay at a stage */

    gw_scheduled_pass *turns; /* by their start, so each comes after those that it waits for */
    size_t count;
    int *ends; /* by stage, kind and micro-batch */
    int ticks;
} gw_schedule;

/* Only `interleaved` has more stages than lanes. Free `schedule` whatever this returns. */
gw_status gw_schedule_make(gw_schedule_id id, int stages, int microbatches, int lanes,
                           gw_schedule *schedule);
void gw_schedule_free(gw_schedule *schedule);

/* The most micro-batches at once that have begun `from`, but not ended their stay at `stage`. */
int gw_schedule_in_flight(const gw_schedule *schedule, gw_stage_pass from, int stage);

/* The most micro-batches whose activations `stage` holds at once. */
static inline int gw_schedule_held(const gw_schedule *schedule, int stage)
{
    return gw_schedule_in_flight(schedule, (gw_stage_pass){stage, GW_PASS_FORWARD}, stage);
}

/* The share of the lanes' time in which they wait. */
double gw_schedule_idle_share(const gw_schedule *schedule);

/* "forward", "backward" or "weight". */
const char *gw_pass_name(gw_pass_kind kind);

#endif
