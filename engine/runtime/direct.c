/*
 * A step that its waiting caller runs without StarPU, since a task would cost more than its kernel.
 *
 * The jobs and their order are the same: each waits until as many accesses to its cells have ended
 * as the binding says.
 */
#include "runtime/plan.h"

/* doc/architecture.md has the measurement. Every poll looks at all jobs, so they must be few. */
enum {
    MOST_JOBS = 8 * sizeof(((gw_slot *)NULL)->begun),
    MOST_KERNEL_BYTES = 1 << 20
};

bool gw_program_is_small(const gw_program *program)
{
    size_t bytes = 0;

    /* A port waits for the caller, and nothing is known of the caller's own kernels. */
    if (program->jobs.count > MOST_JOBS || program->ports.count > 0 || program->fallible)
        return false;
    for (const gw_job *job = program->jobs.at; job < program->jobs.at + program->jobs.count; job++)
        for (size_t i = 0; job->kind == GW_JOB_COMPUTE && i < job->count; i++)
            bytes += program->cells.at[program->uses.at[job->first + i].cell].bytes;
    return bytes <= MOST_KERNEL_BYTES;
}

void gw_direct_open(gw_slot *slot)
{
    slot->is_direct = true;
    slot->begun = 0;
    for (size_t cell = 0; cell < slot->plan->program.cells.count; cell++)
        atomic_store_explicit(&slot->accesses_ended[cell], 0, memory_order_relaxed);
}

void gw_direct_finish(const gw_task *task)
{
    uint32_t count;
    const gw_cell_access *accesses = gw_task_accesses(task, &count);

    for (uint32_t i = 0; i < count; i++)
        task->slot->accesses_ended[accesses[i].cell]++;
    gw_slot_finish_one(task->slot);
    gw_wakeup_signal(&gw_callers_wakeup);
}

static bool is_ready(const gw_task *task)
{
    uint32_t count;
    const gw_cell_access *accesses = gw_task_accesses(task, &count);

    for (uint32_t i = 0; i < count; i++)
        if (task->slot->accesses_ended[accesses[i].cell] < accesses[i].after)
            return false;
    return true;
}

/* Marks the first ready job of those kinds as begun. NULL if there is none. */
static gw_task *begin_next(gw_slot *slot, bool computes)
{
    for (size_t j = 0; j < slot->plan->program.jobs.count; j++) {
        gw_task *task = &slot->tasks[j];
        if (!(slot->begun >> j & 1) && (task->job->kind == GW_JOB_COMPUTE) == computes &&
            is_ready(task)) {
            slot->begun |= UINT64_C(1) << j;
            return task;
        }
    }
    return NULL;
}

void gw_direct_advance(gw_slot *slot)
{
    for (;;) {
        gw_task *task;
        bool started = false;
        for (; (task = begin_next(slot, false)) != NULL; started = true)
            gw_task_start_transfer(task);
        /* Peers are waiting for these, so they leave before the next kernel. */
        if (started)
            gw_progress_poll();
        if ((task = begin_next(slot, true)) == NULL)
            return;
        gw_task_compute(task);
        gw_direct_finish(task);
    }
}
