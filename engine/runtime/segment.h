/* Walks values that lie tile by tile, and only where the rank has them. */
#ifndef GW_RUNTIME_SEGMENT_H
#define GW_RUNTIME_SEGMENT_H

#include "runtime/memory.h"

/* Where a rank keeps a buffer's tiles. The arrays are as in a gw_program_buffer. */
typedef struct gw_tiling {
    gw_dtype type;
    size_t tiles;
    size_t *starts, *offsets;
} gw_tiling;

/* A walk, and the run of values that it is at. Zeroed, it has no values. */
typedef struct gw_segment {
    void *data;
    gw_dtype type;
    size_t count, bytes;
    size_t offset; /* in bytes, from the start of the walk */

    gw_memory in;
    char *base;
    gw_tiling tiling; /* without `starts`, all values lie side by side */
    size_t first, next, end;
    void *home; /* of the run; after gw_segment_fetch(), `data` may be a copy */
} gw_segment;

static inline gw_segment gw_segment_make(gw_memory in, void *base, gw_tiling tiling, size_t first,
                                         size_t count)
{
    return (gw_segment){.type = tiling.type, .in = in, base, tiling, first, first, first + count};
}

/* A walk over `count` values from `first` of a plan's scratch or caller's buffer, in `step`. */
gw_segment gw_segment_in_plan(const gw_plan *plan, gw_buffer buffer, uint64_t step, size_t first,
                              size_t count);

/* Moves to the next run of stored values; false after the last. */
bool gw_segment_next(gw_segment *segment);

/* Queues the scaling of values that last. They saturate: an infinity would spoil every later step.
 */
void gw_segment_scale_state(gw_segment walk, double factor);

/* The rest give the host access wherever the values are, and block. An error fails the comm. */

typedef struct gw_bounce_buffer {
    double values[8192];
} gw_bounce_buffer;

/* As gw_segment_next(), but values on a GPU are copied to `bounce`, and `data` points there. */
bool gw_segment_fetch(gw_segment *segment, gw_bounce_buffer *bounce);

/* Keeps the changes to a fetched run. */
void gw_segment_store(const gw_segment *segment);

/* Overwrites the stored values with those of a whole array, or with zeros for NULL. */
void gw_segment_write(gw_segment walk, const void *values);

/* gw_values_within() of all stored values. */
bool gw_segment_within(gw_segment walk, double limit);

#endif
