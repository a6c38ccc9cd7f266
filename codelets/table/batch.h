/* The asking side of a call: a batch of keys without its duplicates, split by shard. */
#ifndef GW_CODELETS_TABLE_BATCH_H
#define GW_CODELETS_TABLE_BATCH_H

#include "base/options.h"
#include "codelets/table/split.h"

#include <pthread.h>

#define GW_MOST_BATCH_KEYS ((size_t)INT32_MAX)

/* Zeroed, it is empty. */
typedef struct gw_batch {
    const struct gw_batch_kernels *kernels;
    size_t *shards; /* shard s has the distinct keys from shards[s] up to shards[s + 1] */

    /* On a GPU. Key k appeared at places[starts[k]] up to places[starts[k + 1]], which ascend. */
    size_t count, place_count;
    uint64_t *keys;
    uint32_t *starts, *places;
    gw_region region;
} gw_batch;

/* Some of a batch's distinct keys, on their way to a shard. */
typedef struct gw_batch_slice {
    size_t first, count;
    size_t width; /* floats for each key */
    gw_codec_id codec;
    float *scratch; /* for their floats, if there is a codec */
} gw_batch_slice;

/* For `rows` in one kind of memory. A GPU's are only queued, until the batch's heap finishes. */
typedef struct gw_batch_kernels {
    /* Leaves `shards` on the host. False if memory runs out. */
    bool (*split)(gw_batch *batch, const uint64_t *keys, size_t count, size_t shards);
    /*
     * After `split`, gives each distinct key one row: the sum over its places, or else that of the
     * last. `rows` is NULL if they are yet to be scattered. False if memory runs out.
     */
    bool (*fold)(gw_batch *batch, size_t width, bool summed, gw_codec_id codec, const float *rows);
    /* Writes the keys, and then their coded floats. */
    void (*pack)(gw_batch *batch, const gw_batch_slice *slice, const float *rows,
                 uint64_t *message);
    void (*scatter)(gw_batch *batch, const gw_batch_slice *slice, const float *message,
                    float *rows);
    /* After the last `scatter`, brings each key's row to all its places. */
    void (*spread)(gw_batch *batch, size_t width, float *rows);
} gw_batch_kernels;

/* What a GPU's merge and scatter are checked against: the host's, over `starts` and `places`. */
void gw_batch_sum(const gw_batch *batch, size_t dim, const float *rows, float *dense);
void gw_batch_scatter(const gw_batch *batch, size_t dim, const float *dense, float *rows);

/* On the host, the latest splits are kept, since a push usually has the keys of a recent pull. */

enum {
    /* For a pull that runs one batch ahead. */
    GW_KEPT_SPLITS = 2,
    /* For a pull that also runs beside a push, so that each holds on to its last split. */
    GW_MOST_KEPT_SPLITS = 4
};

typedef struct gw_kept_split {
    gw_split split;
    size_t count; /* of the keys in `given`; 0 until the split is whole */
    gw_region given;
    int users;
} gw_kept_split;

/* Set the first two fields and zero the rest. Keep more splits than there are batches. */
typedef struct gw_splits {
    pthread_mutex_t lock;
    size_t count, made;
    gw_kept_split at[GW_MOST_KEPT_SPLITS];
} gw_splits;

void gw_splits_free(gw_splits *splits);

typedef struct gw_host_batch {
    gw_batch base;
    gw_splits *splits;
    gw_kept_split *kept; /* which it uses until it takes another */
    gw_split empty;
    const gw_split *split; /* `empty`, or that of `kept` */
    gw_workspace work;
} gw_host_batch;

gw_host_batch gw_host_batch_make(gw_splits *splits);
void gw_host_batch_free(gw_host_batch *host);

#endif
