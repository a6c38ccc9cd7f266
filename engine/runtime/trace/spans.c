/* The hooks: from what the runtime does to records. */
#include "base/clock.h"
#include "runtime/trace/parts.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

void gw_trace_label(gw_plan *plan, const char *tensors)
{
    if (gw_is_traced(plan->comm) && tensors != NULL)
        plan->tensors = strndup(tensors, GW_LONGEST_TRACED_TEXT);
}

static gw_record record_of(gw_activity activity, const char *name, uint64_t step)
{
    return (gw_record){{.activity = (uint8_t)activity, .step = step, .node = -1, .peer = -1},
                       {[GW_TEXT_NAME] = name}};
}

/* Without a label, the job's first operand that is no temporary stands for it. */
static const char *tensor_of(const gw_task *task)
{
    const gw_plan *plan = task->slot->plan;
    const gw_program *program = &plan->program;

    for (uint32_t i = 0; plan->tensors == NULL && i < task->job->count; i++) {
        const gw_cell *cell = &program->cells.at[program->uses.at[task->job->first + i].cell];
        if (cell->buffer != GW_TEMPORARIES)
            return program->buffers.at[cell->buffer - 1].name;
    }
    return plan->tensors;
}

static gw_record record_of_task(gw_activity activity, const char *name, const gw_task *task)
{
    gw_record record = record_of(activity, name, task->slot->step);

    record.facts.node = (int32_t)task->job->node;
    record.texts[GW_TEXT_PLAN] = task->slot->plan->name;
    record.texts[GW_TEXT_TENSOR] = tensor_of(task);
    return record;
}

static void add_from_thread(const gw_span *span, gw_record record)
{
    static _Thread_local pid_t thread;
    static _Thread_local char name[16];

    record.facts.end = gw_now();
    if (thread == 0) {
        thread = gettid();
        pthread_getname_np(pthread_self(), name, sizeof name);
    }
    record.facts.start = span->start;
    record.facts.venue = GW_VENUE_THREAD;
    record.facts.place = thread;
    record.texts[GW_TEXT_THREAD] = name;
    gw_log_add(&gw_trace_of(span->comm)->log, &record);
}

static void add(const gw_span *span, const gw_record *record)
{
    if (span->device != NULL)
        gw_trace_add_from_gpu(span, record);
    else
        add_from_thread(span, *record);
}

gw_span gw_span_open(gw_comm *comm, gw_device *device, gw_stream stream)
{
    gw_span span = {comm, gw_now(), device, stream};

    if (device != NULL)
        span.stamp = gw_cuda.stamp(device->ordinal, stream);
    return span;
}

void gw_span_end_kernel(const gw_span *span, const gw_task *task)
{
    if (span->comm == NULL)
        return;
    const gw_kernel_info *kernel = &task->slot->plan->program.kernels.at[task->job->id - 1];
    gw_record record = record_of_task(
        kernel->role == GW_ROLE_COPY ? GW_ACTIVITY_COPY : GW_ACTIVITY_KERNEL, kernel->name, task);

    add(span, &record);
    if (span->device != NULL) {
        record.facts.activity = GW_ACTIVITY_LAUNCH;
        add_from_thread(span, record);
    }
}

void gw_span_end_staging(const gw_span *span, const gw_task *task)
{
    if (span->comm == NULL)
        return;
    gw_record record = record_of_task(
        GW_ACTIVITY_COPY, task->transfer.message.is_send ? "copy to host" : "copy from host", task);

    record.facts.bytes = task->transfer.message.bytes;
    add(span, &record);
}

void gw_span_end_copy(const gw_span *span, const char *name, const char *tensor, uint64_t step,
                      size_t bytes)
{
    if (span->comm == NULL)
        return;
    gw_record record = record_of(GW_ACTIVITY_COPY, name, step);

    record.texts[GW_TEXT_TENSOR] = tensor;
    record.facts.bytes = bytes;
    add(span, &record);
}

void gw_span_end_wait(const gw_span *span, const char *what)
{
    gw_record record = record_of(GW_ACTIVITY_WAIT, "wait", GW_NO_STEP);
    char *rest = NULL;

    /* Waits describe themselves for errors, as "step 7 of a sync" where they have a step. */
    if (strncmp(what, "step ", 5) == 0) {
        record.facts.step = strtoull(what + 5, &rest, 10);
        what = strncmp(rest, " of ", 4) == 0 ? rest + 4 : what;
    }
    record.texts[GW_TEXT_PLAN] = what;
    record.facts.unfinished = span->comm->failed;
    add_from_thread(span, record);
}

void gw_trace_transfer(const gw_transfer *transfer)
{
    const gw_comm *comm = transfer->comm;
    const char *name = transfer->message.is_send ? "send" : "receive";
    gw_record record = transfer->is_payload
                           ? record_of_task(GW_ACTIVITY_TRANSFER, name, transfer->context)
                           : record_of(GW_ACTIVITY_TRANSFER, name, GW_NO_STEP);
    gw_facts *facts = &record.facts;

    if (!transfer->is_payload)
        record.texts[GW_TEXT_PLAN] = "agreement";
    facts->start = transfer->started;
    facts->end = gw_now();
    facts->venue = transfer->message.is_send ? GW_VENUE_SEND : GW_VENUE_RECEIVE;
    facts->peer = gw_comm_known_as(comm, transfer->message.peer);
    facts->bytes = transfer->message.bytes;
    facts->unfinished = comm->failed;
    gw_log_add(&gw_trace_of(comm)->log, &record);
}
