/* A batch of keys without its duplicates, split by shard, and the passes over its rows. */
#ifndef GW_CODELETS_TABLE_BATCH_H
#define GW_CODELETS_TABLE_BATCH_H

#include "codelets/table_memory.h"

#include <stdint.h>

#define GW_MOST_BATCH_KEYS ((size_t)INT32_MAX)

/* Zeroed, it is empty. */
typedef struct gw_batch {
    size_t count;
    uint64_t *keys; /* distinct; shard by shard, and within one as they first appeared */
    size_t *shards; /* shard s has keys[shards[s]] up to keys[shards[s + 1]] */
    /* Key k appeared at places[starts[k]] up to places[starts[k + 1]], which ascend. */
    uint32_t *starts, *places;
    gw_room room;

    size_t remembered; /* keys as they were given, in `memory` */
    gw_room memory;
} gw_batch;

/* False if memory runs out. */
bool gw_batch_split(gw_batch *batch, const uint64_t *keys, size_t count, size_t shards);

/* The same, but done at once if the keys are the last call's, as a push's are after their pull. */
bool gw_batch_split_again(gw_batch *batch, const uint64_t *keys, size_t count, size_t shards);

void gw_batch_free(gw_batch *batch);

/*
 * These work on `count` distinct keys from `first` on. `dense` has a row for each of those, and
 * `rows` one for each key that was split.
 */
void gw_batch_sum(const gw_batch *batch, size_t first, size_t count, size_t dim, const float *rows,
                  float *dense);
void gw_batch_last(const gw_batch *batch, size_t first, size_t count, size_t dim, const float *rows,
                   float *dense);
void gw_batch_scatter(const gw_batch *batch, size_t first, size_t count, size_t dim,
                      const float *dense, float *rows);

#endif
