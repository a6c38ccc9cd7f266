/*
 * Tracing, as the rest of the library sees it. While it is off, a hook is one test of a pointer.
 * doc/tracing.md describes the file.
 */
#ifndef GW_RUNTIME_TRACE_TRACE_H
#define GW_RUNTIME_TRACE_TRACE_H

#include "base/options.h"
#include "comm/transfer.h"
#include "runtime/cuda/device.h"

struct gw_plan;
struct gw_task;

/* A comm's observer is its trace. */
static inline bool gw_is_traced(const gw_comm *comm)
{
    return comm->observer != NULL;
}

/* Collective. Starts tracing if the options ask for it. */
gw_status gw_trace_open(gw_comm *comm, const gw_options *options);

/* Local. Makes a comm of some of the `parent`'s ranks record into the parent's trace. */
void gw_trace_share(gw_comm *comm, const gw_comm *parent);

/* Writes the file. Collective, unless the comm has failed. */
gw_status gw_trace_finish(gw_comm *comm);

/* Writes this rank's events if the comm has failed, since the caller may never destroy it. */
void gw_trace_rescue(gw_comm *comm);

void gw_trace_release(gw_comm *comm);

/* Says which tensors the plan works on. */
void gw_trace_label(struct gw_plan *plan, const char *tensors);

/* Work that has begun, on this thread or in a stream. Its `comm` is NULL if tracing is off. */
typedef struct gw_span {
    gw_comm *comm;
    double start;
    gw_device *device;
    gw_stream stream;
    gw_event stamp;
} gw_span;

gw_span gw_span_open(gw_comm *comm, gw_device *device, gw_stream stream);

static inline gw_span gw_span_begin(gw_comm *comm, gw_device *device, gw_stream stream)
{
    return gw_is_traced(comm) ? gw_span_open(comm, device, stream) : (gw_span){0};
}

/* Each of these ends a span. `tensor` may be NULL. */
void gw_span_end_kernel(const gw_span *span, const struct gw_task *task);
void gw_span_end_copy(const gw_span *span, const char *name, const char *tensor, uint64_t step,
                      size_t bytes);
/* `what` is the wait's description at its start. */
void gw_span_end_wait(const gw_span *span, const char *what);

/* Records a transfer that was started and has just ended. */
void gw_trace_transfer(const gw_transfer *transfer);

#endif
