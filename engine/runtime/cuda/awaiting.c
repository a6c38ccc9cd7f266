/* Waiting for the work in a plan's stream, at as few fences as will do. */
#include "runtime/cuda/gpu_plan.h"

#include <string.h>

static gw_cell_work *work_on(const gw_slot *slot, uint32_t cell)
{
    const gw_program *program = &slot->plan->program;
    const size_t number =
        gw_is_per_step(program->cells.at[cell].storage) ? gw_slot_number(slot) : 0;

    return &slot->plan->gpu_plan->work[number * program->cells.count + cell];
}

void gw_gpu_plan_note(const gw_task *phase)
{
    const uint64_t number = ++phase->slot->plan->gpu_plan->queued;
    uint32_t count;
    const gw_cell_access *accesses = gw_task_accesses(phase, &count);

    for (uint32_t i = 0; i < count; i++) {
        gw_cell_work *work = work_on(phase->slot, accesses[i].cell);
        work->uses = number;
        if (accesses[i].access & GW_WRITE)
            work->writes = number;
    }
}

static void pass(void *context)
{
    gw_gpu_job *job = context;
    gw_gpu_plan *gpu_plan = job->task->slot->plan->gpu_plan;

    pthread_mutex_lock(&gpu_plan->fencing);
    gpu_plan->passed = GW_MAX(gpu_plan->passed, job->covers);
    if (gpu_plan->fence == job)
        gpu_plan->fence = NULL;
    pthread_mutex_unlock(&gpu_plan->fencing);

    /* The step may end, and its plan be freed, as soon as the last goes on. */
    for (gw_gpu_job *next; job != NULL; job = next) {
        next = job->next;
        job->then(job->task);
    }
}

/* Runs `then` on the job's task once the GPU has passed the work with this number. */
static void await(gw_gpu_job *job, gw_task *task, uint64_t number, void (*then)(void *))
{
    const gw_plan *plan = task->slot->plan;
    gw_gpu_plan *gpu_plan = plan->gpu_plan;

    job->task = task;
    job->then = then;
    job->next = NULL;
    pthread_mutex_lock(&gpu_plan->fencing);
    const bool has_passed = number <= gpu_plan->passed;
    const bool raises =
        !has_passed && (gpu_plan->fence == NULL || gpu_plan->fence->covers < number);
    if (raises) {
        job->covers = gpu_plan->queued;
        job->next = gpu_plan->entry;
        gpu_plan->entry = NULL;
        gpu_plan->fence = gpu_plan->last_waiter = job;
    } else if (!has_passed) {
        job->next = gpu_plan->last_waiter->next;
        gpu_plan->last_waiter->next = job;
        gpu_plan->last_waiter = job;
    }
    pthread_mutex_unlock(&gpu_plan->fencing);

    if (has_passed)
        then(task);
    if (raises) {
        job->fence = (gw_fence){plan->comm, pass, job, plan->timeout};
        gw_fence_raise(&job->fence, plan->device, gpu_plan->stream);
    }
}

void gw_gpu_plan_await_all(gw_task *task, void (*then)(void *))
{
    await(gw_gpu_job_of(task), task, task->slot->plan->gpu_plan->queued, then);
}

static void enter(void *task)
{
    gw_slot *slot = ((gw_task *)task)->slot;

    slot->plan->on_entry(slot->plan->on_end_context);
    gw_slot_finish_one(slot);
}

void gw_gpu_plan_open_step(gw_slot *slot)
{
    const gw_plan *plan = slot->plan;
    gw_gpu_plan *gpu_plan = plan->gpu_plan;
    gw_task *end = &slot->tasks[plan->program.jobs.count];
    gw_gpu_job *entry = gw_gpu_job_of(end) + 1;
    const uint64_t opened = gpu_plan->opened[gw_slot_number(slot)] = ++gpu_plan->queued;

    memset(gw_slot_reports(slot), 0, plan->program.members.count * sizeof(int));
    if (plan->on_entry == NULL)
        return;
    slot->remaining++;
    *entry = (gw_gpu_job){end, enter};
    if (gpu_plan->starts_alone)
        gpu_plan->entry = entry;
    else
        await(entry, end, opened, enter);
}

static void submit(void *task)
{
    gw_transfer_submit(&((gw_task *)task)->transfer);
}

void gw_gpu_plan_transfer(gw_task *task)
{
    const gw_plan *plan = task->slot->plan;
    gw_message *message = &task->transfer.message;
    const uint32_t id = plan->binding.merged[plan->program.uses.at[task->job->first].cell];
    const gw_cell *cell = &plan->program.cells.at[id];
    const gw_cell_work *work = work_on(task->slot, id);
    uint64_t number = message->is_send ? work->writes : work->uses;

    /* The caller's stream, which the step follows, may still be at work on a buffer. */
    if (message->is_send || (cell->storage != GW_PINNED && cell->buffer != GW_TEMPORARIES))
        number = GW_MAX(number, plan->gpu_plan->opened[gw_slot_number(task->slot)]);
    if (message->bytes == 0)
        message->data = NULL;
    else if (cell->storage != GW_PINNED)
        message->space = &plan->device->space;
    await(gw_gpu_job_of(task), task, number, submit);
}
