/*
 * A table's kernels for a GPU. Its plans stay on the host, since the lengths of their messages are
 * known only once the GPU has answered: a kernel queues its work on a stream of the table's, and
 * waits for it. A CUDA error or a timeout fails the comm, after which nothing more is queued.
 */
#ifndef GW_TABLE_GPU_H
#define GW_TABLE_GPU_H

#include "codelets/table/launchers.h"
#include "codelets/table/shard.h"
#include "runtime/cuda/device.h"
#include "runtime/memory.h"

typedef struct gw_gpu_batch gw_gpu_batch;
typedef struct gw_gpu_shard gw_gpu_shard;

/*
 * Gives the batch for a call whose arrays are in `in`, whose stream is ignored. Makes `*gpu` if it
 * is NULL. `capacity` is the size of a message.
 */
gw_status gw_gpu_batch_take(gw_gpu_batch **gpu, gw_memory in, size_t capacity, gw_batch **batch);
void gw_gpu_batch_close(gw_gpu_batch *gpu);

/* Moves an empty shard to the current GPU. Close `*gpu`, after the shard, whatever this returns. */
gw_status gw_gpu_shard_open(gw_gpu_shard **gpu, gw_comm *comm, gw_shard *shard, size_t capacity);
void gw_gpu_shard_close(gw_gpu_shard *gpu);

/* What batches and shards share. */

typedef struct gw_gpu_heap {
    gw_heap base;
    gw_memory in;
} gw_gpu_heap;

/* Opens a heap with a stream of its own. */
gw_status gw_gpu_heap_open(gw_gpu_heap *heap, gw_memory in);
void gw_gpu_heap_close(gw_gpu_heap *heap);

#define GW_GPU_LAUNCH(heap, ...) GW_LAUNCH((heap)->in, NULL, table_launchers, __VA_ARGS__)

/* Waits for all that is queued, and copies to the host; zeros if the comm has failed. */
void gw_gpu_read(const gw_gpu_heap *heap, void *to, const void *from, size_t bytes);

/* `keys` may be anywhere. `bounds` gets `shards`, on the host. False if memory runs out. */
bool gw_gpu_split(const gw_gpu_heap *heap, gw_batch *batch, const uint64_t *keys, size_t count,
                  size_t shards, size_t *bounds);

#endif
