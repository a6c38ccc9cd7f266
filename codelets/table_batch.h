/* A batch of keys without its duplicates, split by shard, and the passes over its rows. */
#ifndef GW_CODELETS_TABLE_BATCH_H
#define GW_CODELETS_TABLE_BATCH_H

#include "base/options.h"
#include "codelets/table_memory.h"

#define GW_MOST_BATCH_KEYS ((size_t)INT32_MAX)

/* Zeroed, it is empty. */
typedef struct gw_batch {
    const struct gw_batch_kernels *kernels;
    size_t count;
    uint64_t *keys; /* distinct; shard by shard, and within one as they first appeared */
    size_t *shards; /* shard s has keys[shards[s]] up to keys[shards[s + 1]] */
    /* Key k appeared at places[starts[k]] up to places[starts[k + 1]], which ascend. */
    uint32_t *starts, *places;
    gw_room room;

    size_t remembered; /* keys as they were given, in `memory` */
    gw_room memory;
} gw_batch;

/* Some of a batch's distinct keys, on their way to a shard. */
typedef struct gw_parcel {
    size_t first, count;
    size_t width; /* floats for each key */
    bool summed;  /* over a key's places; else they are those of its last place */
    gw_codec_id codec;
    float *room; /* for them all, if there is a codec */
} gw_parcel;

/* The asking side of a call, for `rows` in one kind of memory. Messages are on the host. */
typedef struct gw_batch_kernels {
    /* Leaves `shards` on the host. False if memory runs out. */
    bool (*split)(gw_batch *batch, const uint64_t *keys, size_t count, size_t shards);
    /* Writes the keys, and then their coded floats. */
    void (*pack)(gw_batch *batch, const gw_parcel *parcel, const float *rows, uint64_t *message);
    void (*scatter)(gw_batch *batch, const gw_parcel *parcel, const float *message, float *rows);
} gw_batch_kernels;

extern const gw_batch_kernels gw_host_batch_kernels;

void gw_batch_free(gw_batch *batch);

/* The passes on the host, with which a shard also merges what it is sent. */

bool gw_batch_split(gw_batch *batch, const uint64_t *keys, size_t count, size_t shards);

/*
 * These work on `count` distinct keys from `first` on. `dense` has a row for each of those, and
 * `rows` one for each key that was split.
 */
void gw_batch_sum(const gw_batch *batch, size_t first, size_t count, size_t dim, const float *rows,
                  float *dense);
void gw_batch_last(const gw_batch *batch, size_t first, size_t count, size_t dim, const float *rows,
                   float *dense);

#endif
