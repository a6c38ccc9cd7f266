/* Reads a trace back. */
#ifndef GW_TESTS_RUNTIME_TRACE_READER_H
#define GW_TESTS_RUNTIME_TRACE_READER_H

#include "tests/support/harness.h"

#include <jansson.h>

typedef struct slice {
    int rank, track;
    int64_t start, end;                          /* nanoseconds */
    const char *category, *name, *plan, *tensor; /* "" if there is none */
    int64_t step, node, peer, bytes;             /* -1 likewise */
    bool unfinished;
} slice;

typedef struct trace {
    json_t *json;
    slice *slices, *end;
} trace;

/* Fails unless the file is JSON in UTF-8, and the slices of each track nest. Removes the file. */
trace trace_read(const char *path);
void trace_free(trace t);

/* An argument of the rank's "start" event; NULL if there is none. */
const json_t *trace_fact(trace t, int rank, const char *key);

/* A NULL matches any text, and a step of -1 any step. */
bool slice_is(const slice *s, int rank, const char *category, const char *tensor, int64_t step);
size_t trace_count(trace t, int rank, const char *category, const char *tensor, int64_t step);

/* Collective: a file name that no other job uses, ending in `ending`. It lasts until the next. */
const char *trace_path(const char *ending);

/* An engine that traces to trace_path(".json"). */
gw_engine *traced_engine(const char *options);

/* Destroys it. Returns its trace on rank 0, and an empty one on the others. */
trace trace_of(gw_engine *engine);

#endif
