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

/* What a job of one step has besides on a GPU. */
typedef struct gw_gpu_job {
    gw_fence fence;
    union {
        gw_task *next;                       /* send that waits for the same copy */
        void (*done)(gw_transfer *transfer); /* of a receive, once it is on the GPU */
        gw_fence release;                    /* of a port, in the caller's stream */
    };
} gw_gpu_job;

struct gw_gpu_plan {
    gw_device *device;
    gw_stream stream;
    pthread_mutex_t launching; /* a launcher may queue several kernels that share the workspace */
    void *workspace;

    bool direct;     /* the transport takes device pointers, so nothing is staged */
    size_t *offsets; /* by cell that travels: where it is staged in a slot's pinned memory */
    char *pinned;    /* for each slot: an int for each job, then the staged cells */
    size_t pinned_per_slot;
    gw_staged *stages; /* by slot and cell */
    gw_gpu_job *jobs;  /* by slot and task */
};

/* gpu_plan.c */

gw_status gw_gpu_plan_open(const gw_plan *plan, gw_device *device, gw_gpu_plan **gpu_plan);
void gw_gpu_plan_close(const gw_comm *comm, gw_gpu_plan *gpu_plan);

/* Forgets what the slot's last step has staged and refused. */
void gw_gpu_plan_open_step(const gw_slot *slot);

/* Queues a compute job, whose views have their data. Returns the result of a caller's kernel. */
int gw_gpu_plan_launch(const gw_task *task, gw_view *views);

/* What the job's kernel has reported from the GPU, once a fence behind it has passed; 0 is well. */
int gw_gpu_plan_result(const gw_task *task);

/* Runs `then` on the task when the GPU has done all that the plan has queued. */
void gw_gpu_plan_fence(gw_task *task, void (*then)(void *));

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
    return slot->plan->gpu_plan->pinned +
           gw_slot_number(slot) * slot->plan->gpu_plan->pinned_per_slot;
}

static inline gw_gpu_job *gw_gpu_job_of(const gw_task *task)
{
    const gw_plan *plan = task->slot->plan;
    return &plan->gpu_plan->jobs[gw_slot_number(task->slot) * (plan->program.jobs.count + 1) +
                                 (size_t)(task - task->slot->tasks)];
}

static inline gw_staged *gw_slot_stages(const gw_slot *slot)
{
    return &slot->plan->gpu_plan->stages[gw_slot_number(slot) * slot->plan->program.cells.count];
}

#endif
