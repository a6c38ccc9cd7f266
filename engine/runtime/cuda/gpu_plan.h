/*
 * What a plan has while it lives on a GPU.
 *
 * Its phases go to one stream, in an order that StarPU allows. A phase's task ends once it is
 * queued: the stream keeps the order, so the GPU runs them back to back with no trip to the host.
 * Whatever leaves the stream (a transfer, a port, the step's end) waits until the GPU has passed
 * the work that it needs. The stream's work is numbered for that, and all who can share a fence do.
 */
#ifndef GW_RUNTIME_CUDA_GPU_PLAN_H
#define GW_RUNTIME_CUDA_GPU_PLAN_H

#include "runtime/plan.h"

/* What a job of one step has besides on a GPU. */
typedef struct gw_gpu_job {
    gw_task *task;
    void (*then)(void *task);
    struct gw_gpu_job *next; /* that waits at the same fence */

    gw_fence fence;   /* that it has raised, for itself and those that follow it */
    uint64_t covers;  /* the number of the last work before that */
    gw_fence release; /* of a port, in the caller's stream */
} gw_gpu_job;

/* The numbers of the last work on a cell. */
typedef struct gw_cell_work {
    atomic_uint_fast64_t writes, uses;
} gw_cell_work;

struct gw_gpu_plan {
    gw_stream stream;
    bool has_direct_links;
    bool starts_alone; /* its first transfer is a send, whose fence waits for no peer */

    pthread_mutex_t launching; /* of the stream, and the memory that phases share */
    void *workspace;
    char *shared;
    char *pinned; /* for each slot: its cells, and then an int for each member of a phase */
    size_t pinned_per_slot;

    atomic_uint_fast64_t queued;
    uint64_t *opened;   /* by slot: the number that stands for all work before its step */
    gw_cell_work *work; /* by slot and cell */
    gw_gpu_job *jobs;   /* by slot and task, and then one for the step's entry */

    pthread_mutex_t fencing; /* of what follows */
    uint64_t passed;
    gw_gpu_job *entry; /* of a step; it waits last at whichever fence is raised next */
    gw_gpu_job *fence, *last_waiter; /* the latest, unless it has passed */
};

/* gpu_plan.c */

/*
 * The program that a plan runs on a GPU. `linked` is that GPU, or NULL to stage all messages. Free
 * it with gw_fused_free() in any case.
 */
gw_status gw_program_for_gpu(const gw_comm *comm, const gw_device *linked,
                             const gw_program *compiled, gw_aliases aliases, gw_program *fused);

/* Sets the plan's `program` and `gpu_plan`. Close it in any case. */
gw_status gw_gpu_plan_open(gw_plan *plan);
void gw_gpu_plan_close(gw_plan *plan);

/* phase.c */

void gw_phase_launch(const gw_task *task);

/* Once the GPU has done a step, fails it with what its kernels have reported. */
void gw_phases_collect_reports(gw_slot *slot);

/* awaiting.c */

void gw_gpu_plan_open_step(gw_slot *slot);

/* Numbers the work that a phase has just queued. */
void gw_gpu_plan_note(const gw_task *phase);

/* Runs `then` on the task when the GPU has done all that the plan has queued. */
void gw_gpu_plan_await_all(gw_task *task, void (*then)(void *));

/* Submits a job's `transfer` when the GPU is done with its cell. */
void gw_gpu_plan_transfer(gw_task *task);

static inline char *gw_slot_pinned(const gw_slot *slot)
{
    const gw_gpu_plan *gpu_plan = slot->plan->gpu_plan;
    return gpu_plan->pinned + gw_slot_number(slot) * gpu_plan->pinned_per_slot;
}

static inline int *gw_slot_reports(const gw_slot *slot)
{
    return (int *)(gw_slot_pinned(slot) + slot->plan->program.pinned_bytes);
}

static inline size_t gw_gpu_jobs_per_slot(const gw_program *program)
{
    return program->jobs.count + 2;
}

static inline gw_gpu_job *gw_gpu_job_of(const gw_task *task)
{
    const gw_plan *plan = task->slot->plan;
    return &plan->gpu_plan->jobs[gw_slot_number(task->slot) * gw_gpu_jobs_per_slot(&plan->program) +
                                 (size_t)(task - task->slot->tasks)];
}

#endif
