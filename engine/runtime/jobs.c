/*
 * What a kernel or a transfer does once its cells are ready, whoever has seen to that.
 *
 * A void step still runs every job, so that all ranks reach its end. Its kernels are skipped and
 * its sends are empty, and an empty message voids the receiver's step in turn.
 */
#include "base/dtype.h"
#include "runtime/cuda/gpu_plan.h"
#include "runtime/trace/trace.h"

static const gw_use *uses_of(const gw_task *task)
{
    return &task->slot->plan->program.uses.at[task->job->first];
}

void gw_slot_make_void(const gw_slot *slot)
{
    uint_fast64_t from = slot->plan->void_from;
    while (slot->step < from &&
           !atomic_compare_exchange_weak(&slot->plan->void_from, &from, slot->step))
        ;
}

/* Kernels */

void gw_task_blame(const gw_task *task, int result)
{
    gw_slot *slot = task->slot;

    gw_slot_make_void(slot);
    pthread_mutex_lock(&slot->plan->failure_lock);
    if (task->job->node < slot->failure.node)
        slot->failure =
            (gw_kernel_failure){task->job->node, slot->plan->comm->rank, task->job->id, result};
    pthread_mutex_unlock(&slot->plan->failure_lock);
}

void gw_task_call(const gw_task *task, gw_kernel_fn run, void *context)
{
    const gw_job *job = task->job;
    gw_slot *slot = task->slot;
    const gw_plan *plan = slot->plan;
    gw_view *views = &slot->views[job->first];

    if (gw_slot_is_void(slot))
        return;
    for (uint32_t i = 0; i < job->count; i++)
        views[i].data = gw_cell_address(slot, uses_of(task)[i].cell);

    const gw_span span = gw_span_begin(plan->comm, plan->device,
                                       plan->gpu_plan != NULL ? plan->gpu_plan->stream : NULL);
    const int result = gw_program_call(&plan->program, job, slot->step, slot->codec_step, views,
                                       slot->lengths, run, context);
    gw_span_end_kernel(&span, task);
    plan->comm->activity++;
    if (result != 0)
        gw_task_blame(task, result);
}

void gw_task_compute(const gw_task *task)
{
    gw_comm *comm = task->slot->plan->comm;

    /* A launch lasts only when its stream has stalled, which must not put off the timeout. */
    if (task->job->kind == GW_JOB_PHASE) {
        gw_phase_launch(task);
    } else {
        comm->running++;
        gw_task_call(task, gw_call_run, NULL);
        comm->running--;
    }
}

/* Transfers */

static void record_transfer(const gw_transfer *transfer)
{
    const gw_task *task = transfer->context;
    const gw_use *use = uses_of(task);
    const size_t size = gw_dtype_size(use->type);
    /* A message carries one byte more than its values, so that an empty one is not a void one. */
    const size_t payload = transfer->message.bytes - (use->variable && transfer->message.bytes > 0);
    atomic_uint_fast64_t *counters = transfer->comm->counters;

    if (transfer->message.is_send) {
        counters[GW_ENGINE_MESSAGES_SENT]++;
        counters[GW_ENGINE_BYTES_SENT] += payload;
    } else {
        counters[GW_ENGINE_BYTES_RECEIVED] += payload;
        task->slot->lengths[use->cell] = payload / size;
        if (transfer->message.bytes == 0 && (use->variable || use->count > 0))
            gw_slot_make_void(task->slot);
    }
}

static void transfer_done(gw_transfer *transfer)
{
    /* A failed comm's transfers end without having moved. */
    if (!transfer->comm->failed)
        record_transfer(transfer);
    if (((const gw_task *)transfer->context)->slot->is_direct)
        gw_direct_finish(transfer->context);
    else
        gw_task_release_cells(transfer->context);
}

void gw_task_start_transfer(void *argument)
{
    gw_task *task = argument;
    const gw_slot *slot = task->slot;
    const gw_plan *plan = slot->plan;
    const gw_use *use = uses_of(task);
    const bool is_send = task->job->kind == GW_JOB_SEND;
    const size_t count = is_send && use->variable ? slot->lengths[use->cell] : use->count;
    const size_t bytes = count * gw_dtype_size(use->type) + use->variable;

    task->transfer = (gw_transfer){
        {is_send, task->job->peer, slot->first_tag + (int)task->job->sequence,
         gw_cell_address(slot, use->cell), is_send && gw_slot_is_void(slot) ? 0 : bytes,
         .may_go_direct = plan->is_linked},
        plan->comm,
        transfer_done,
        task,
        .is_payload = true};
    if (plan->redirect != NULL)
        plan->redirect(plan->redirect_context, task->job, &task->transfer.message);
    if (slot->negotiation != NULL && task->job->sequence == 0 &&
        gw_negotiation_has_carried(slot->negotiation, &task->transfer.message))
        transfer_done(&task->transfer);
    else if (plan->gpu_plan != NULL)
        gw_gpu_plan_transfer(task);
    else
        gw_transfer_submit(&task->transfer);
}
