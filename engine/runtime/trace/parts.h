/* What a trace is made of. */
#ifndef GW_RUNTIME_TRACE_PARTS_H
#define GW_RUNTIME_TRACE_PARTS_H

#include "runtime/plan.h"
#include "runtime/trace/log.h"
#include "runtime/trace/trace.h"

enum {
    GW_TRACE_PAGE = 256 << 10 /* bytes of text that a rank prints, and sends, at a time */
};

/* At `when` by this rank's clock, the trace's clock showed `when + offset`, give or take `error`.
 */
typedef struct gw_clock_fix {
    double when, offset, error;
} gw_clock_fix;

typedef struct gw_trace {
    const gw_comm *owner; /* writes it; other comms may share it */
    atomic_int references;
    gw_log log;
    int tag;
    atomic_int unread_spans; /* that a GPU has not passed */

    gw_clock_fix first, last, heard;

    /* The latest point in a GPU's work, and when that was. */
    pthread_mutex_t gpu_lock;
    gw_event anchor;
    int anchor_gpu;
    double anchor_time;

    pthread_mutex_t saving;
    bool saved;
    gw_error error; /* the first in saving */
    char wanted[GW_OPTION_TEXT_SIZE];
    uint64_t edition; /* above 1 if other engines hold the wanted path */
    char path[GW_OPTION_TEXT_SIZE + 64];
    int descriptor;
    uint64_t written;
    char page[GW_TRACE_PAGE];
} gw_trace;

static inline gw_trace *gw_trace_of(const gw_comm *comm)
{
    return comm->observer;
}

/* clock.c */

/* One blocking message on the trace's tag. Its data lie in the trace. */
gw_status gw_trace_pass(gw_comm *comm, const gw_trace *trace, gw_message *message);

/* Collective. Rank 0's `fix`, which lies in the trace, is given; the others measure theirs. */
gw_status gw_trace_fix_clock(gw_comm *comm, gw_trace *trace, gw_clock_fix *fix);

/* A reading of gw_now(), in nanoseconds on the trace's clock. */
int64_t gw_trace_time(const gw_trace *trace, double time);

/* gpu.c */

/* Adds the record, with the GPU's own times, once the span's stream has come this far. */
void gw_trace_add_from_gpu(const gw_span *span, const gw_record *record);

/* Waits until the GPU has given the times of all such records. */
void gw_trace_await_gpu(gw_comm *comm);

/* json.c */

/* Prints a closed log. Set the first two fields, and free `tracks.at`. */
typedef struct gw_printer {
    const gw_trace *trace;
    const gw_comm *comm;
    bool begun, done;
    gw_log_cursor cursor;
    GW_ARRAY(struct gw_track) tracks;
} gw_printer;

/* A file is the first, any pages of any ranks, and the second. */
extern const char gw_trace_head[], gw_trace_tail[];

gw_status gw_printer_fill(gw_printer *printer, char page[GW_TRACE_PAGE], size_t *length);

/* file.c. A failure is kept in the trace's `error`, and makes later calls do nothing. */

/* Rank 0 takes the first edition of the path that no engine holds; others, theirs beside it. */
void gw_trace_create_file(gw_trace *trace, int rank);
void gw_trace_restart_file(gw_trace *trace);
void gw_trace_write(gw_trace *trace, const char *text, size_t length);
void gw_trace_end_file(gw_trace *trace);

#endif
