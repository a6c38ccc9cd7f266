/* What a trace is made of. */
#ifndef GW_RUNTIME_TRACE_INTERNAL_H
#define GW_RUNTIME_TRACE_INTERNAL_H

#include "runtime/plan.h"
#include "runtime/trace/trace.h"

#define GW_NO_STEP UINT64_MAX

enum {
    GW_LONGEST_TRACED_TEXT = 512,
    GW_TRACE_PAGE = 256 << 10 /* bytes of JSON that a rank prints, and sends, at a time */
};

typedef enum gw_activity {
    GW_ACTIVITY_KERNEL,
    GW_ACTIVITY_COPY,
    GW_ACTIVITY_TRANSFER,
    GW_ACTIVITY_WAIT,
    GW_ACTIVITY_LAUNCH, /* the host's part of a GPU's kernel */
    GW_ACTIVITY_TASK    /* of the application's own StarPU program */
} gw_activity;

/* A track is a row in a viewer. A thread's spans nest; those of other kinds need several tracks. */
typedef enum gw_track_kind {
    GW_TRACK_THREAD,
    GW_TRACK_GPU,
    GW_TRACK_SEND,
    GW_TRACK_RECEIVE
} gw_track_kind;

enum {
    GW_TEXT_NAME,
    GW_TEXT_PLAN,
    GW_TEXT_TENSOR,
    GW_TEXT_THREAD,
    GW_TEXTS
};

/* A span that has ended. */
typedef struct gw_record {
    double start, end; /* by gw_now() */
    uint64_t step, bytes;
    int32_t node, peer; /* -1 if there is none */
    int32_t place;      /* which thread or GPU */
    uint8_t activity, track_kind;
    bool unfinished;
    const char *texts[GW_TEXTS]; /* NULL is stored as "" */
} gw_record;

/* Records, each with its texts in place of the pointers to them, so that no plan has to last. */
typedef struct gw_record_block {
    uint32_t used, records;
    char bytes[16384 - 2 * sizeof(uint32_t)];
} gw_record_block;

/* At `when` by this rank's clock, the trace's clock showed `when + offset`, within `error`. */
typedef struct gw_clock_offset {
    double when, offset, error;
} gw_clock_offset;

typedef struct gw_trace {
    const gw_comm *owner; /* writes the file; other comms may record into the trace too */
    atomic_int references;
    int tag;
    LIST_ENTRY(gw_trace) among_all; /* that record the application's tasks */
    gw_clock_offset first, last, received;

    /* A ring buffer of the latest records. Once `closed`, it takes no more and can be read. */
    pthread_mutex_t lock;
    gw_record_block *blocks;
    uint64_t capacity, newest; /* in blocks */
    _Atomic uint64_t dropped;  /* records */
    bool closed;

    /* The latest point in a GPU's work that has a time. */
    pthread_mutex_t anchor_lock;
    gw_event anchor;
    int anchor_gpu;
    double anchor_time;
    atomic_int unread_spans; /* whose end a GPU has not reached */

    pthread_mutex_t saving;
    bool saved;
    gw_error error; /* the first in saving, after which nothing more is written */
    char wanted[GW_OPTION_TEXT_SIZE];
    uint64_t file_number; /* above 1 if other engines hold the wanted path */
    char path[GW_OPTION_TEXT_SIZE + 64];
    int descriptor;
    uint64_t written;
    char page[GW_TRACE_PAGE];
} gw_trace;

static inline gw_trace *gw_trace_of(const gw_comm *comm)
{
    return comm->observer;
}

/* Reads a closed trace's records, and prints them. Set `comm`, zero the rest, and free `tracks`. */
typedef struct gw_printer {
    const gw_comm *comm;
    bool begun, done, out_of_memory;
    uint64_t block; /* of the next record */
    size_t offset;
    char *page;
    size_t length; /* of what the page holds */
    GW_ARRAY(struct gw_track) tracks;
} gw_printer;

/* record.c */

/* False after the last record. Its texts point into the trace. */
bool gw_trace_next_record(gw_printer *printer, gw_record *record);

/* Waits until the GPUs have given the times of all spans that were queued on them. */
void gw_trace_await_gpu(gw_comm *comm);

void gw_span_end_task(const gw_span *span, const char *name);

/* tasks.c. In between these two, the trace's owner records the application's tasks. */

void gw_trace_follow_tasks(gw_trace *trace);
void gw_trace_leave_tasks(gw_trace *trace);

/* clock.c */

/* One blocking message on the trace's tag. Its data lie in the trace, which outlasts a timeout. */
gw_status gw_trace_exchange(gw_comm *comm, const gw_trace *trace, gw_message *message);

/* Collective. Rank 0's `clock`, which lies in the trace, is given; the others measure theirs. */
gw_status gw_trace_measure_clock(gw_comm *comm, gw_trace *trace, gw_clock_offset *clock);

/* A reading of gw_now(), in nanoseconds on the trace's clock. */
int64_t gw_trace_time(const gw_trace *trace, double time);

/* json.c */

/* A file is the head, then pages of any ranks in any order, and then the tail. */
extern const char gw_trace_head[], gw_trace_tail[];

/* Prints as many of the remaining records as fit into `printer->page`. */
gw_status gw_trace_print_page(gw_printer *printer);

#endif
