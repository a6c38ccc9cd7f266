/* Recording: the hooks turn what the runtime does into records, and a ring keeps the latest. */
#include "base/clock.h"
#include "runtime/trace/internal.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    MOST_UNREAD_SPANS = 4096,
    NUMBER_BYTES = offsetof(gw_record, texts)
};

/* From any thread. Drops the oldest block of records if there is no room. */
static void add(const gw_comm *comm, const gw_record *record)
{
    gw_trace *trace = gw_trace_of(comm);
    char packed[NUMBER_BYTES + GW_TEXTS * (GW_LONGEST_TRACED_TEXT + 1)];
    char *end = mempcpy(packed, record, NUMBER_BYTES);

    for (int i = 0; i < GW_TEXTS; i++) {
        const char *text = record->texts[i] != NULL ? record->texts[i] : "";
        end = mempcpy(end, text, strnlen(text, GW_LONGEST_TRACED_TEXT));
        *end++ = '\0';
    }
    const uint32_t bytes = (uint32_t)(end - packed);

    pthread_mutex_lock(&trace->lock);
    if (!trace->closed) {
        gw_record_block *block = &trace->blocks[trace->newest % trace->capacity];
        if (block->used + bytes > sizeof block->bytes) {
            block = &trace->blocks[++trace->newest % trace->capacity];
            trace->dropped += block->records;
            block->used = block->records = 0;
        }
        memcpy(block->bytes + block->used, packed, bytes);
        block->used += bytes;
        block->records++;
    }
    pthread_mutex_unlock(&trace->lock);
}

bool gw_trace_next_record(gw_printer *p, gw_record *record)
{
    const gw_trace *trace = gw_trace_of(p->comm);

    p->block = GW_MAX(p->block, trace->newest - GW_MIN(trace->newest, trace->capacity - 1));
    if (p->offset == trace->blocks[p->block % trace->capacity].used) {
        if (p->block == trace->newest)
            return false;
        p->block++;
        p->offset = 0;
    }
    const char *bytes = trace->blocks[p->block % trace->capacity].bytes;
    memcpy(record, bytes + p->offset, NUMBER_BYTES);
    p->offset += NUMBER_BYTES;
    for (int i = 0; i < GW_TEXTS; i++) {
        record->texts[i] = bytes + p->offset;
        p->offset += strlen(record->texts[i]) + 1;
    }
    return true;
}

/* Work on a GPU. Stamps around it give its length, and a fence tells when they can be read. */
typedef struct gpu_span {
    gw_fence fence;
    gw_event begin, end;
    gw_record record;
    char texts[GW_TEXTS][GW_LONGEST_TRACED_TEXT + 1];
} gpu_span;

/*
 * Sets a span's times on the host's clock. No work starts before it is queued, or ends after its
 * fence is seen to pass. Each end is reckoned from the one before, the anchor, and then held to
 * those bounds, so the error falls to the shortest delay with which any fence was noticed.
 */
static void set_times(gw_trace *trace, gpu_span *p, double length)
{
    gw_record *r = &p->record;
    double since = 0;

    pthread_mutex_lock(&trace->anchor_lock);
    if (trace->anchor != NULL && trace->anchor_gpu == p->record.place &&
        gw_cuda.elapsed(p->record.place, trace->anchor, p->end, &since))
        r->end = GW_MIN(r->end, GW_MAX(trace->anchor_time + since, r->start + length));
    r->start = r->end - length;

    gw_cuda.close_event(trace->anchor_gpu, trace->anchor);
    trace->anchor = p->end;
    trace->anchor_gpu = p->record.place;
    trace->anchor_time = r->end;
    p->end = NULL;
    pthread_mutex_unlock(&trace->anchor_lock);
}

static void read_stamps(void *context)
{
    gpu_span *p = context;
    gw_comm *comm = p->fence.comm;
    double length = 0;

    p->record.end = gw_now();
    if (p->begin != NULL && p->end != NULL &&
        gw_cuda.elapsed(p->record.place, p->begin, p->end, &length))
        set_times(gw_trace_of(comm), p, length);
    else
        p->record.unfinished = true;
    add(comm, &p->record);
    gw_cuda.close_event(p->record.place, p->begin);
    gw_cuda.close_event(p->record.place, p->end);
    free(p);
    gw_trace_of(comm)->unread_spans--;
}

static void add_from_gpu(const gw_span *span, const gw_record *record)
{
    gw_comm *comm = span->comm;
    const int gpu = span->device->ordinal;
    gpu_span *p = gw_trace_of(comm)->unread_spans < MOST_UNREAD_SPANS ? malloc(sizeof *p) : NULL;

    if (p == NULL) {
        gw_cuda.close_event(gpu, span->stamp);
        gw_trace_of(comm)->dropped++;
        return;
    }
    *p = (gpu_span){{comm, read_stamps, p, comm->timeout},
                    span->stamp,
                    gw_cuda.stamp(gpu, span->stream),
                    *record};
    p->record.start = span->start;
    p->record.track_kind = GW_TRACK_GPU;
    p->record.place = gpu;
    /* The plan may be gone by the time the fence passes. */
    for (int i = 0; i < GW_TEXTS; i++) {
        snprintf(p->texts[i], sizeof p->texts[i], "%s", record->texts[i] ? record->texts[i] : "");
        p->record.texts[i] = p->texts[i];
    }
    gw_trace_of(comm)->unread_spans++;
    gw_fence_raise(&p->fence, span->device, span->stream);
}

static bool all_are_read(void *comm)
{
    return !gw_is_traced(comm) || gw_trace_of(comm)->unread_spans == 0;
}

void gw_trace_await_gpu(gw_comm *comm)
{
    if (!all_are_read(comm))
        gw_wait(&(gw_waiting){comm, comm->timeout, all_are_read, NULL, comm,
                              "reading a trace's times from the GPU"});
}

/* The hooks */

void gw_trace_label(gw_plan *plan, const char *tensors)
{
    if (gw_is_traced(plan->comm) && tensors != NULL)
        plan->tensors = strndup(tensors, GW_LONGEST_TRACED_TEXT);
}

static gw_record record_of(gw_activity activity, const char *name, uint64_t step)
{
    return (gw_record){.activity = (uint8_t)activity,
                       .step = step,
                       .node = -1,
                       .peer = -1,
                       .texts[GW_TEXT_NAME] = name};
}

/* Without a label, the job's first operand that is no temporary names the tensor. */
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

    record.node = (int32_t)task->job->node;
    record.texts[GW_TEXT_PLAN] = task->slot->plan->name;
    record.texts[GW_TEXT_TENSOR] = tensor_of(task);
    return record;
}

static void add_from_thread(const gw_span *span, gw_record record)
{
    static _Thread_local pid_t thread;
    static _Thread_local char name[16];

    record.end = gw_now();
    if (thread == 0) {
        thread = gettid();
        pthread_getname_np(pthread_self(), name, sizeof name);
    }
    record.start = span->start;
    record.track_kind = GW_TRACK_THREAD;
    record.place = thread;
    record.texts[GW_TEXT_THREAD] = name;
    add(span->comm, &record);
}

static void end_span(const gw_span *span, const gw_record *record)
{
    if (span->device != NULL)
        add_from_gpu(span, record);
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

    end_span(span, &record);
    if (span->device != NULL) {
        record.activity = GW_ACTIVITY_LAUNCH;
        add_from_thread(span, record);
    }
}

void gw_span_end_copy(const gw_span *span, const char *name, const char *tensor, uint64_t step,
                      size_t bytes)
{
    if (span->comm == NULL)
        return;
    gw_record record = record_of(GW_ACTIVITY_COPY, name, step);

    record.texts[GW_TEXT_TENSOR] = tensor;
    record.bytes = bytes;
    end_span(span, &record);
}

void gw_span_end_wait(const gw_span *span, const char *what)
{
    gw_record record = record_of(GW_ACTIVITY_WAIT, "wait", GW_NO_STEP);
    char *rest = NULL;

    /* Waits describe themselves for errors, as "step 7 of a sync" where they have a step. */
    if (strncmp(what, "step ", 5) == 0) {
        record.step = strtoull(what + 5, &rest, 10);
        what = strncmp(rest, " of ", 4) == 0 ? rest + 4 : what;
    }
    record.texts[GW_TEXT_PLAN] = what;
    record.unfinished = span->comm->failed;
    add_from_thread(span, record);
}

void gw_span_end_task(const gw_span *span, const char *name)
{
    add_from_thread(span, record_of(GW_ACTIVITY_TASK, name, GW_NO_STEP));
}

void gw_trace_transfer(const gw_transfer *transfer)
{
    const gw_comm *comm = transfer->comm;
    const char *name = transfer->message.is_send ? "send" : "receive";
    gw_record record = transfer->is_payload
                           ? record_of_task(GW_ACTIVITY_TRANSFER, name, transfer->context)
                           : record_of(GW_ACTIVITY_TRANSFER, name, GW_NO_STEP);

    if (!transfer->is_payload)
        record.texts[GW_TEXT_PLAN] = "agreement";
    record.start = transfer->started;
    record.end = gw_now();
    record.track_kind = transfer->message.is_send ? GW_TRACK_SEND : GW_TRACK_RECEIVE;
    record.peer = gw_comm_known_as(comm, transfer->message.peer);
    record.bytes = transfer->message.bytes;
    record.unfinished = comm->failed;
    add(comm, &record);
}
