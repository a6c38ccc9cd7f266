/*
 * A table's kernels for a GPU. Its plans stay on the host, since the lengths of their messages are
 * known only once the GPU has answered: a plan's kernel queues its work for all peers on a stream
 * of the table's, and waits for it. A CUDA error or a timeout fails the comm, after which nothing
 * more is queued.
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
 * is NULL.
 */
gw_status gw_gpu_batch_take(gw_gpu_batch **gpu, gw_memory in, gw_batch **batch);
void gw_gpu_batch_close(gw_gpu_batch *gpu);

/*
 * Moves an empty shard to `in`. `capacity` is the size of a message. Close `*gpu`, after the shard,
 * whatever this returns.
 */
gw_status gw_gpu_shard_open(gw_gpu_shard **gpu, gw_memory in, gw_shard *shard, size_t capacity);
void gw_gpu_shard_close(gw_gpu_shard *gpu);

/* What batches and shards share. */

typedef struct gw_gpu_heap {
    gw_heap base;
    gw_memory in;
    void *findings; /* pinned, for what the GPU tells the host */

    pthread_mutex_t lock; /* of the copies, since rounds run side by side */
    gw_memory batched;
    gw_cuda_batch copies;
} gw_gpu_heap;

/* Opens a heap with a stream of its own. Close it whatever this returns. */
gw_status gw_gpu_heap_open(gw_gpu_heap *heap, gw_memory in, size_t finding_bytes);
void gw_gpu_heap_close(gw_gpu_heap *heap);

/* NULL for the host's heap. */
static inline gw_device *gw_heap_device(const gw_heap *heap)
{
    return heap != NULL ? ((const gw_gpu_heap *)heap)->in.device : NULL;
}

void gw_gpu_queue_copy(gw_heap *heap, void *to, const void *from, size_t bytes);

/* Launches the queued copies, and gives the memory for work that follows them. */
gw_memory gw_gpu_flush(gw_gpu_heap *heap);

#define GW_GPU_LAUNCH(heap, ...)                                 \
    do {                                                         \
        const gw_memory flushed_ = gw_gpu_flush(heap);           \
        GW_LAUNCH(flushed_, NULL, table_launchers, __VA_ARGS__); \
    } while (0)

/* `keys` may be anywhere, and the batch's `shards` are pinned. Waits. False if memory runs out. */
bool gw_gpu_split(gw_gpu_heap *heap, gw_batch *batch, const uint64_t *keys, size_t count,
                  size_t shards);

#endif
