/* Walks the values of a plan's buffer, which lie tile by tile, and only where the rank has them. */
#ifndef GW_RUNTIME_SEGMENT_H
#define GW_RUNTIME_SEGMENT_H

#include "runtime/plan.h"

typedef struct gw_segment {
    void *data;
    gw_dtype type;
    size_t count, bytes;
    size_t offset; /* in bytes, from the start of the walk */

    const gw_plan *plan;
    const gw_program_buffer *buffer;
    void *scratch;
    size_t first, end, tile;
} gw_segment;

/* A walk over `count` values from `first`, in the memory of `step`. A zeroed buffer has none. */
gw_segment gw_segment_walk(const gw_plan *plan, gw_buffer buffer, uint64_t step, size_t first,
                           size_t count);

/* Moves to the next run of stored values; false after the last. */
bool gw_segment_next(gw_segment *segment);

#endif
