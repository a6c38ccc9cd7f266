/* A table's kernels for a GPU, under the rules of cuda/launchers.h. */
#ifndef GW_CODELETS_TABLE_LAUNCHERS_H
#define GW_CODELETS_TABLE_LAUNCHERS_H

#include "codelets/cuda/launchers.h"

#ifdef __cplusplus
extern "C" {
#endif

#include "codelets/table/batch.h"
#include "codelets/table/store.h"

#include <gradweave/table.h>

/* Working arrays of a split, each with an item for every key. */
typedef struct gw_split_space {
    uint64_t *hashes, *sorted;
    uint32_t *numbers;
    void *cub;
    size_t cub_bytes;
} gw_split_space;

/* The keys of a push, sorted into those that get a row and those that are only counted. */
typedef struct gw_admission {
    size_t count;
    const uint64_t *keys;
    const uint32_t *row_slots, *candidate_slots;
    float admit;

    uint64_t *stored_keys, *counted_keys;
    uint32_t *stored_slots, *counted_slots;
    uint32_t *order; /* by key: the stored from the front, and the counted from the back */
} gw_admission;

/* What kernels tell the host. It is zeroed before them. */
typedef struct gw_gpu_counters {
    uint32_t stored, counted;
    uint32_t missing, missing_counted;
    uint32_t flaws[2]; /* the number of rows from the first that is not finite on; 0 for none */
    uint32_t next, next_hole;
} gw_gpu_counters;

typedef struct gw_table_launchers {
    /*
     * gpu_batch.cuh. The keys of a split stand in the order of their hashes. Unlike all other
     * launchers, the first two clear the thread's last CUDA error, as every call of CUB does.
     */

    int (*split_bytes)(const gw_cuda_queue *on, size_t count, size_t *cub_bytes);
    /* Fills the batch's arrays, `shards` too, for at least one key. `keys` may be `batch->keys`. */
    int (*split)(const gw_cuda_queue *on, const gw_batch *batch, const uint64_t *keys, size_t count,
                 size_t shards, const gw_split_space *space);
    /* Key k's row goes to row order[k] of `dense`, or to row k if that is NULL. */
    int (*merge)(const gw_cuda_queue *on, const gw_batch *batch, size_t dim, bool summed,
                 const float *rows, const uint32_t *order, float *dense);
    int (*scatter)(const gw_cuda_queue *on, const gw_batch *batch, size_t dim, const float *dense,
                   float *rows);
    int (*quantize)(const gw_cuda_queue *on, size_t count, size_t dim, const float *rows,
                    void *code);
    int (*unquantize)(const gw_cuda_queue *on, size_t count, size_t dim, const void *code,
                      float *rows);
    int (*inspect)(const gw_cuda_queue *on, size_t count, size_t dim, const float *rows,
                   uint32_t *flaw);
    int (*optimize)(const gw_cuda_queue *on, const gw_options *options,
                    const gw_table_update *update);

    /* gpu_store.cuh. Lists of keys have no duplicates, except that of `find`. */

    int (*refill)(const gw_cuda_queue *on, const gw_store *store);
    /* Counts the missing keys, unless that is NULL. */
    int (*find)(const gw_cuda_queue *on, const gw_store *store, const uint64_t *keys, size_t count,
                uint32_t *slots, uint32_t *missing);
    /* Copies the rows, or initial ones, and unless `state` is NULL their state. */
    int (*fetch)(const gw_cuda_queue *on, const gw_store *store, const gw_options *options,
                 const uint64_t *keys, const uint32_t *slots, size_t count, float *rows,
                 float *state);
    int (*admit)(const gw_cuda_queue *on, const gw_store *candidates, const gw_admission *admission,
                 gw_gpu_counters *counts);
    /* As gw_store_add(), but the caller raises the store's count. */
    int (*add)(const gw_cuda_queue *on, const gw_store *store, const uint64_t *keys, size_t count,
               uint32_t *slots, gw_gpu_counters *counts);
    /* Counts one more push. Slots from the store's count on are new. */
    int (*count)(const gw_cuda_queue *on, const gw_store *candidates, const uint32_t *slots,
                 size_t count);
    /* Stores `width` floats from `first` on of each record, or zeros if `values` is NULL. */
    int (*put)(const gw_cuda_queue *on, const gw_store *store, const uint32_t *slots, size_t count,
               size_t first, size_t width, const float *values);
    /* Removes the `found` keys that have slots. `gone` is zeroed, and as long as `holes`. */
    int (*remove)(const gw_cuda_queue *on, const gw_store *store, const uint32_t *slots,
                  size_t count, size_t found, uint32_t *gone, uint32_t *holes,
                  gw_gpu_counters *counts);
} gw_table_launchers;

extern const gw_table_launchers gw_cuda_table_launchers;

#ifdef __cplusplus
}
#endif

#endif
