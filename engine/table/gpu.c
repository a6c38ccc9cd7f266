/* A table's memory and stream on a GPU, and batches there. */
#include "table/gpu.h"

#include "codelets/table/wire.h"
#include "cuda/driver.h"

#include <stdlib.h>
#include <string.h>

/* The heap */

void gw_gpu_read(const gw_gpu_heap *heap, void *to, const void *from, size_t bytes)
{
    gw_memory_copy_now(heap->in, to, from, bytes);
    if (heap->in.comm->failed)
        memset(to, 0, bytes);
}

static void *allocate(gw_heap *base, size_t bytes)
{
    const gw_memory in = ((const gw_gpu_heap *)base)->in;
    void *memory = NULL;
    const gw_status status =
        gw_allocator_take(&in.device->allocator, GW_MEMORY_PRIVATE, bytes, &memory);

    if (status != GW_ERR_MEMORY)
        gw_memory_accept(in, status);
    return status == GW_OK ? memory : NULL;
}

static void release(gw_heap *base, void *memory)
{
    const gw_memory in = ((const gw_gpu_heap *)base)->in;

    if (memory == NULL)
        return;
    gw_memory_finish(in);
    gw_device_release(in.device, in.comm, memory);
}

static void copy(gw_heap *base, void *to, const void *from, size_t bytes)
{
    gw_memory_copy_now(((const gw_gpu_heap *)base)->in, to, from, bytes);
}

static void refill(gw_heap *base, const gw_store *store)
{
    GW_GPU_LAUNCH((const gw_gpu_heap *)base, refill, store);
}

gw_status gw_gpu_heap_open(gw_gpu_heap *heap, gw_memory in)
{
    in.stream = NULL;
    *heap = (gw_gpu_heap){{allocate, release, copy, refill}, in};
    return gw_cuda.open_stream(in.device->ordinal, &heap->in.stream);
}

void gw_gpu_heap_close(gw_gpu_heap *heap)
{
    gw_cuda.close_stream(heap->in.device->ordinal, heap->in.stream);
}

/* Batches */

struct gw_gpu_batch {
    gw_batch base; /* with `shards` on the host */
    gw_gpu_heap heap;
    pthread_mutex_t lock; /* of `slices`, since rounds run side by side */
    gw_region slices;
    size_t bounds[];
};

bool gw_gpu_split(const gw_gpu_heap *heap, gw_batch *batch, const uint64_t *keys, size_t count,
                  size_t shards, size_t *bounds)
{
    const size_t key_bytes = count * sizeof(uint64_t);
    const size_t place_bytes = (count + 1) * sizeof(uint32_t);
    const size_t shard_bytes = (shards + 1) * sizeof(size_t);
    gw_split_space space = {0};

    batch->count = 0;
    memset(bounds, 0, shard_bytes);
    if (count == 0)
        return true;
    GW_GPU_LAUNCH(heap, split_bytes, count, &space.cub_bytes);
    if (!gw_region_divide(&batch->region, {&space.cub, space.cub_bytes}, {&space.hashes, key_bytes},
                          {&space.sorted, key_bytes}, {&space.numbers, place_bytes},
                          {&batch->keys, key_bytes}, {&batch->starts, place_bytes},
                          {&batch->places, place_bytes}, {&batch->shards, shard_bytes}))
        return false;

    gw_memory_copy_now(heap->in, batch->keys, keys, key_bytes);
    GW_GPU_LAUNCH(heap, split, batch, batch->keys, count, shards, &space);
    gw_gpu_read(heap, bounds, batch->shards, shard_bytes);
    batch->shards = bounds;
    batch->count = bounds[shards];
    return true;
}

static bool split(gw_batch *batch, const uint64_t *keys, size_t count, size_t shards)
{
    gw_gpu_batch *gpu = (gw_gpu_batch *)batch;
    return gw_gpu_split(&gpu->heap, batch, keys, count, shards, gpu->bounds);
}

static void pack(gw_batch *batch, const gw_batch_slice *p, const float *rows, uint64_t *message)
{
    gw_gpu_batch *gpu = (gw_gpu_batch *)batch;
    const gw_gpu_heap *heap = &gpu->heap;
    const size_t floats = p->count * p->width;
    float *dense = (float *)gpu->slices.data;
    void *code = p->codec != GW_CODEC_NONE ? dense + floats : dense;

    pthread_mutex_lock(&gpu->lock);
    GW_GPU_LAUNCH(heap, merge, batch, p, rows, NULL, dense);
    if (p->codec == GW_CODEC_8BIT)
        GW_GPU_LAUNCH(heap, quantize, p->count, p->width, dense, code);
    else if (p->codec != GW_CODEC_NONE)
        gw_memory_convert(heap->in, floats, gw_wire_halves(p->codec, code),
                          (gw_floats){GW_F32, dense});
    gw_gpu_read(heap, message, batch->keys + p->first, p->count * sizeof *message);
    gw_gpu_read(heap, message + p->count, code, p->count * gw_wire_bytes(p->codec, p->width));
    pthread_mutex_unlock(&gpu->lock);
}

static void scatter(gw_batch *batch, const gw_batch_slice *p, const float *message, float *rows)
{
    gw_gpu_batch *gpu = (gw_gpu_batch *)batch;
    float *dense = (float *)gpu->slices.data;

    pthread_mutex_lock(&gpu->lock);
    gw_memory_copy_now(gpu->heap.in, dense, message, p->count * p->width * sizeof *dense);
    GW_GPU_LAUNCH(&gpu->heap, scatter, batch, p, dense, rows);
    gw_memory_finish(gpu->heap.in);
    pthread_mutex_unlock(&gpu->lock);
}

static gw_status open_batch(gw_gpu_batch **made, gw_memory in, size_t capacity)
{
    static const gw_batch_kernels kernels = {split, pack, scatter};
    gw_gpu_batch *gpu = malloc(sizeof *gpu + ((size_t)in.comm->size + 1) * sizeof *gpu->bounds);
    if (gpu == NULL)
        return gw_fail_memory("a batch");

    *gpu = (gw_gpu_batch){.base = {&kernels, .region = {&gpu->heap.base}},
                          .lock = PTHREAD_MUTEX_INITIALIZER,
                          .slices = {&gpu->heap.base}};
    gw_status status = gw_gpu_heap_open(&gpu->heap, in);
    /* A message's code, and the floats that it stands for. */
    if (status == GW_OK && !gw_region_reset(&gpu->slices, (1 + sizeof(float)) * capacity))
        status = gw_fail_memory("a batch on the GPU");
    if (status == GW_OK)
        *made = gpu;
    else
        gw_gpu_batch_close(gpu);
    return status;
}

gw_status gw_gpu_batch_take(gw_gpu_batch **gpu, gw_memory in, size_t capacity, gw_batch **batch)
{
    GW_TRY(*gpu == NULL ? open_batch(gpu, in, capacity) : GW_OK);

    const gw_device *earlier = (*gpu)->heap.in.device;
    if (in.device != earlier)
        return gw_fail(GW_ERR_ARGUMENT, "the batch is on %s, but earlier ones were on %s",
                       gw_device_name(in.device).chars, gw_device_name(earlier).chars);
    *batch = &(*gpu)->base;
    return GW_OK;
}

void gw_gpu_batch_close(gw_gpu_batch *gpu)
{
    if (gpu == NULL)
        return;
    gw_region_free(&gpu->base.region);
    gw_region_free(&gpu->slices);
    gw_gpu_heap_close(&gpu->heap);
    free(gpu);
}
