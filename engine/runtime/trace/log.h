/* The latest events of one rank, in a fixed amount of memory. */
#ifndef GW_RUNTIME_TRACE_LOG_H
#define GW_RUNTIME_TRACE_LOG_H

#include "base/error.h"

#include <pthread.h>
#include <stdbool.h>

#define GW_NO_STEP UINT64_MAX

enum {
    GW_LONGEST_TRACED_TEXT = 512
};

typedef enum gw_activity {
    GW_ACTIVITY_KERNEL,
    GW_ACTIVITY_COPY,
    GW_ACTIVITY_TRANSFER,
    GW_ACTIVITY_WAIT,
    GW_ACTIVITY_LAUNCH /* the host's part of a GPU's kernel */
} gw_activity;

/* What happens on a thread nests. What happens in the other places may overlap in any way. */
typedef enum gw_venue {
    GW_VENUE_THREAD,
    GW_VENUE_GPU,
    GW_VENUE_SEND,
    GW_VENUE_RECEIVE
} gw_venue;

enum {
    GW_TEXT_NAME,
    GW_TEXT_PLAN,
    GW_TEXT_TENSOR,
    GW_TEXT_THREAD,
    GW_TEXTS
};

typedef struct gw_facts {
    double start, end; /* by gw_now() */
    uint64_t step, bytes;
    int32_t node, peer; /* -1 if there is none */
    int32_t place;      /* which thread or GPU */
    uint8_t activity, venue;
    bool unfinished;
} gw_facts;

typedef struct gw_record {
    gw_facts facts;
    const char *texts[GW_TEXTS]; /* the log takes NULL for "" */
} gw_record;

/* A ring of blocks. Records hold their own texts, so nothing grows and no plan has to last. */
typedef struct gw_log {
    pthread_mutex_t lock;
    struct gw_log_block *blocks;
    size_t capacity;
    uint64_t begun; /* blocks */
    uint64_t dropped;
    bool closed;
} gw_log;

/* Free `blocks` whatever this returns. */
gw_status gw_log_open(gw_log *log, size_t bytes);

/* From any thread. Drops the oldest block of records if there is no room. */
void gw_log_add(gw_log *log, const gw_record *record);

/* Counts a record that could not be made. */
void gw_log_drop(gw_log *log);

/* From now on the log ignores records, and can be read. */
void gw_log_close(gw_log *log);

/* Zeroed, it is at the oldest record. */
typedef struct gw_log_cursor {
    uint64_t block;
    size_t offset;
} gw_log_cursor;

/* False after the last. The texts point into the log. */
bool gw_log_next(const gw_log *log, gw_log_cursor *cursor, gw_record *record);

#endif
