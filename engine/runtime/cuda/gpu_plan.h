/*
 * What a plan has while it lives on a GPU.
 *
 * Its kernels go to one stream, in an order that StarPU allows. A kernel's task ends once it is
 * queued: the stream keeps the order, so the GPU runs them back to back with no trip to the host.
 * Whatever leaves the stream (a transfer, a port, the step's end) first waits at a fence.
 */
#ifndef GW_RUNTIME_CUDA_GPU_PLAN_H
#define GW_RUNTIME_CUDA_GPU_PLAN_H

#include "runtime/plan.h"

/* A cell's copy in pinned memory, which all the sends of one value share. */
typedef struct gw_staged {
    void *fresh;      /* NULL if the GPU has a later value */
    gw_task *waiting; /* the sends, while the copy is under way */
} gw_staged;

struct gw_lane {
    gw_device *device;
    gw_stream stream;
    pthread_mutex_t launching; /* a launcher may queue several kernels that share the workspace */
    void *workspace;

    bool direct;     /* MPI takes device pointers, so nothing is staged */
    size_t *offsets; /* by cell that travels: where it is staged in a slot's pinned memory */
    char *pinned;    /* for each slot: an int for each job, then the staged cells */
    size_t pinned_per_slot;
    gw_staged *stages; /* by slot and cell */
};

/* lane.c */

gw_status gw_lane_open(const gw_plan *plan, gw_device *device, gw_lane **lane);
void gw_lane_close(const gw_comm *comm, gw_lane *lane);

/* Forgets what the slot's last step has staged and refused. */
void gw_lane_open_step(const gw_slot *slot);

/* Queues a compute job, whose views have their data. Returns the result of a caller's kernel. */
int gw_lane_launch(const gw_task *task, gw_view *views);

/* What the job's kernel has reported from the GPU, once a fence behind it has passed; 0 is well. */
int gw_lane_result(const gw_task *task);

/* Runs `then` when the GPU has done all that the plan has queued. */
void gw_lane_fence(const gw_plan *plan, gw_fence *fence, void (*then)(void *), void *context);

/* staging.c */

/* Takes over a job's `transfer`, whose data is on the GPU, up to the call of its `done`. */
void gw_staging_start(gw_task *task);

/* Says that the job writes its cells on the GPU. */
void gw_staging_outdate(const gw_task *task);

static inline size_t gw_slot_number(const gw_slot *slot)
{
    return (size_t)(slot - slot->plan->slots);
}

static inline char *gw_slot_pinned(const gw_slot *slot)
{
    return slot->plan->lane->pinned + gw_slot_number(slot) * slot->plan->lane->pinned_per_slot;
}

static inline gw_staged *gw_slot_stages(const gw_slot *slot)
{
    return &slot->plan->lane->stages[gw_slot_number(slot) * slot->plan->program.cells.count];
}

#endif
