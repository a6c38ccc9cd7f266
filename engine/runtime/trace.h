/*
 * Tracing, as the rest of the library sees it. While it is off, a hook is one test of a pointer.
 * doc/tracing.md describes the file.
 */
#ifndef GW_RUNTIME_TRACE_H
#define GW_RUNTIME_TRACE_H

#include "runtime/plan.h"

/* Collective. Starts tracing if the options ask for it. */
gw_status gw_trace_open(gw_team *team, const gw_options *options);

/* Local. Makes a team of some of the `parent`'s ranks record into the parent's trace. */
void gw_trace_share(gw_team *team, const gw_team *parent);

/* Writes the file. Collective, unless the team has failed. */
gw_status gw_trace_finish(gw_team *team);

/* Writes this rank's events if the team has failed: the caller may never come to destroy it. */
void gw_trace_rescue(gw_team *team);

void gw_trace_release(gw_team *team);

/* Says which tensors the plan works on. */
void gw_trace_label(gw_plan *plan, const char *tensors);

/* Work that has begun, on this thread or in a stream. Its `team` is NULL if tracing is off. */
typedef struct gw_stint {
    gw_team *team;
    double start;
    gw_device *device;
    gw_stream stream;
    gw_event stamp;
} gw_stint;

gw_stint gw_stint_open(gw_team *team, gw_device *device, gw_stream stream);

static inline gw_stint gw_stint_begin(gw_team *team, gw_device *device, gw_stream stream)
{
    return team->trace != NULL ? gw_stint_open(team, device, stream) : (gw_stint){0};
}

/* Each of these ends a stint. `tensor` may be NULL. */
void gw_stint_end_kernel(const gw_stint *stint, const gw_task *task);
void gw_stint_end_staging(const gw_stint *stint, const gw_task *task);
void gw_stint_end_copy(const gw_stint *stint, const char *name, const char *tensor, uint64_t step,
                       size_t bytes);
/* `what` is the wait's description at its start. */
void gw_stint_end_wait(const gw_stint *stint, const char *what);

/* Records a transfer that was posted and has just ended. */
void gw_trace_transfer(const gw_transfer *transfer);

#endif
