/*
 * Transfers of cells that are on a GPU. Each goes its own way, so the kernels, copies and messages
 * of different chunks overlap:
 *
 *   a send      fence, copy to the host, fence, message
 *   a receive   fence, message, copy from the host, fence
 *
 * A transport that takes device pointers needs only the first fence. Fences pass on one thread, so
 * the sends of a cell need no lock to share its copy.
 */
#include "runtime/cuda/gpu_plan.h"
#include "runtime/trace/trace.h"

static uint32_t cell_of(const gw_task *task)
{
    return task->slot->plan->program.uses.at[task->job->first].cell;
}

static gw_staged *stage_of(const gw_task *task)
{
    return &gw_slot_stages(task->slot)[task->slot->plan->binding.merged[cell_of(task)]];
}

static void *pinned_of(const gw_task *task)
{
    return gw_slot_pinned(task->slot) + task->slot->plan->gpu_plan->offsets[cell_of(task)];
}

void gw_staging_outdate(const gw_task *task)
{
    uint32_t count;
    const gw_cell_access *accesses = gw_task_accesses(task, &count);

    for (uint32_t i = 0; i < count; i++)
        if (accesses[i].access & GW_WRITE)
            gw_slot_stages(task->slot)[accesses[i].cell].fresh = NULL;
}

static void copy_then(gw_task *task, gw_stream stream, void *to, const void *from,
                      void (*then)(void *))
{
    const gw_plan *plan = task->slot->plan;
    const gw_span span = gw_span_begin(plan->comm, plan->device, stream);
    const gw_status status =
        gw_cuda.copy(plan->device->ordinal, stream, to, from, task->transfer.message.bytes);

    gw_span_end_staging(&span, task);
    if (status != GW_OK)
        gw_comm_abort_async(plan->comm, status);
    gw_gpu_job_of(task)->fence = (gw_fence){plan->comm, then, task, plan->timeout};
    gw_fence_raise(&gw_gpu_job_of(task)->fence, plan->device, stream);
}

/* Sends */

static void send_staged(void *context)
{
    gw_staged *stage = stage_of(context);
    void *staged = stage->fresh;
    gw_task *task = stage->waiting;

    /* The step may end, and its plan be freed, as soon as the last is submitted. */
    stage->waiting = NULL;
    for (gw_task *next; task != NULL; task = next) {
        next = gw_gpu_job_of(task)->next;
        task->transfer.message.data = staged;
        gw_transfer_submit(&task->transfer);
    }
}

static void stage_send(void *context)
{
    gw_task *task = context;
    gw_staged *stage = stage_of(task);
    const bool is_under_way = stage->waiting != NULL;

    gw_gpu_job_of(task)->next = stage->waiting;
    stage->waiting = task;
    if (stage->fresh == NULL) {
        stage->fresh = pinned_of(task);
        copy_then(task, task->slot->plan->device->to_host, stage->fresh,
                  task->transfer.message.data, send_staged);
    } else if (!is_under_way) {
        send_staged(task);
    }
}

/* Receives */

static void end_receive(void *context)
{
    gw_task *task = context;
    gw_gpu_job_of(task)->done(&task->transfer);
}

static void unstage(gw_transfer *transfer)
{
    gw_task *task = transfer->context;

    /* What is passed on needs no copy back from the GPU. */
    stage_of(task)->fresh = transfer->message.data;
    if (transfer->comm->failed || transfer->message.bytes == 0)
        end_receive(task);
    else
        copy_then(task, task->slot->plan->device->from_host,
                  gw_cell_address(task->slot, cell_of(task)), transfer->message.data, end_receive);
}

static void submit(void *context)
{
    gw_transfer_submit(&((gw_task *)context)->transfer);
}

void gw_staging_start(gw_task *task)
{
    const gw_plan *plan = task->slot->plan;
    gw_transfer *transfer = &task->transfer;

    if (transfer->message.bytes == 0) {
        transfer->message.data = NULL;
        submit(task);
    } else if (plan->gpu_plan->direct) {
        transfer->message.space = &plan->device->space;
        gw_gpu_plan_fence(task, submit);
    } else if (transfer->message.is_send) {
        gw_gpu_plan_fence(task, stage_send);
    } else {
        gw_gpu_job_of(task)->done = transfer->done;
        transfer->done = unstage;
        transfer->message.data = pinned_of(task);
        gw_gpu_plan_fence(task, submit);
    }
}
