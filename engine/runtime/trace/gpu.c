/*
 * The times of work on a GPU. Stamps before and after it give its length. A fence tells when they
 * can be read, so nobody waits for them.
 *
 * The GPU's clock is tied to the host's by two facts: no work starts before it is queued, or ends
 * after its fence is seen to pass. Each end is reckoned from the one before and then held to those
 * bounds, so the error falls to the shortest delay with which any fence was noticed.
 */
#include "base/clock.h"
#include "runtime/trace/parts.h"

#include <stdio.h>
#include <stdlib.h>

enum {
    MOST_PENDING = 4096
};

typedef struct pending {
    gw_fence fence;
    int gpu;
    gw_event begin, end;
    gw_record record;
    char texts[GW_TEXTS][GW_LONGEST_TRACED_TEXT + 1];
} pending;

/* Sets the times, and swaps the end's stamp with the trace's anchor. */
static void place(gw_trace *trace, pending *p, double length)
{
    gw_facts *facts = &p->record.facts;
    double since = 0;

    pthread_mutex_lock(&trace->gpu_lock);
    if (trace->anchor != NULL && trace->anchor_gpu == p->gpu &&
        gw_cuda.elapsed(p->gpu, trace->anchor, p->end, &since))
        facts->end = GW_MIN(facts->end, GW_MAX(trace->anchor_time + since, facts->start + length));
    facts->start = facts->end - length;

    gw_cuda.close_event(trace->anchor_gpu, trace->anchor);
    trace->anchor = p->end;
    trace->anchor_gpu = p->gpu;
    trace->anchor_time = facts->end;
    p->end = NULL;
    pthread_mutex_unlock(&trace->gpu_lock);
}

static void read_stamps(void *context)
{
    pending *p = context;
    gw_comm *comm = p->fence.comm;
    double length = 0;

    p->record.facts.end = gw_now();
    if (p->begin != NULL && p->end != NULL && gw_cuda.elapsed(p->gpu, p->begin, p->end, &length))
        place(gw_trace_of(comm), p, length);
    else
        p->record.facts.unfinished = true;
    gw_log_add(&gw_trace_of(comm)->log, &p->record);
    gw_cuda.close_event(p->gpu, p->begin);
    gw_cuda.close_event(p->gpu, p->end);
    free(p);
    gw_trace_of(comm)->unread_spans--;
}

void gw_trace_add_from_gpu(const gw_span *span, const gw_record *record)
{
    gw_comm *comm = span->comm;
    const int gpu = span->device->ordinal;
    pending *p = gw_trace_of(comm)->unread_spans < MOST_PENDING ? malloc(sizeof *p) : NULL;

    if (p == NULL) {
        gw_cuda.close_event(gpu, span->stamp);
        gw_log_drop(&gw_trace_of(comm)->log);
        return;
    }
    p->end = gw_cuda.stamp(gpu, span->stream);
    p->begin = span->stamp;
    p->gpu = gpu;
    p->record = *record;
    p->record.facts.start = span->start;
    p->record.facts.venue = GW_VENUE_GPU;
    p->record.facts.place = gpu;
    /* The plan may be gone by the time the fence passes. */
    for (int i = 0; i < GW_TEXTS; i++) {
        snprintf(p->texts[i], sizeof p->texts[i], "%s", record->texts[i] ? record->texts[i] : "");
        p->record.texts[i] = p->texts[i];
    }
    p->fence = (gw_fence){comm, read_stamps, p, comm->timeout};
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
