/* A table's memory and stream on a GPU, and batches there. */
#include "table/gpu.h"

#include "codelets/table/wire.h"
#include "cuda/driver.h"

#include <stdlib.h>
#include <string.h>

/* The heap */

gw_memory gw_gpu_flush(gw_gpu_heap *heap)
{
    pthread_mutex_lock(&heap->lock);
    gw_memory_flush(heap->batched);
    pthread_mutex_unlock(&heap->lock);
    return heap->in;
}

void gw_gpu_queue_copy(gw_heap *heap, void *to, const void *from, size_t bytes)
{
    gw_gpu_heap *gpu = (gw_gpu_heap *)heap;

    if (bytes == 0 || gpu->in.comm->failed)
        return;
    pthread_mutex_lock(&gpu->lock);
    gw_memory_copy(gpu->batched, to, from, bytes);
    pthread_mutex_unlock(&gpu->lock);
}

static bool finish(gw_heap *base)
{
    const gw_memory in = gw_gpu_flush((gw_gpu_heap *)base);

    gw_memory_finish(in);
    return !in.comm->failed;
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
    finish(base);
    gw_device_release(in.device, in.comm, memory);
}

static void copy(gw_heap *base, void *to, const void *from, size_t bytes)
{
    gw_memory_copy_now(gw_gpu_flush((gw_gpu_heap *)base), to, from, bytes);
}

static void refill(gw_heap *base, const gw_store *store)
{
    GW_GPU_LAUNCH((gw_gpu_heap *)base, refill, store);
}

gw_status gw_gpu_heap_open(gw_gpu_heap *heap, gw_memory in, size_t finding_bytes)
{
    in.stream = NULL;
    *heap = (gw_gpu_heap){{allocate, release, copy, gw_gpu_queue_copy, finish, refill},
                          in,
                          .lock = PTHREAD_MUTEX_INITIALIZER};
    GW_TRY(gw_cuda.open_stream(in.device->ordinal, &heap->in.stream));
    heap->batched = gw_memory_batched(heap->in, &heap->copies);
    return gw_allocator_take(&in.device->allocator, GW_MEMORY_PINNED, finding_bytes,
                             &heap->findings);
}

void gw_gpu_heap_close(gw_gpu_heap *heap)
{
    gw_device_release(heap->in.device, heap->in.comm, heap->findings);
    gw_cuda.close_stream(heap->in.device->ordinal, heap->in.stream);
}

/* Batches. Kernels go over all distinct keys at once, so that a round only copies slices. */

struct gw_gpu_batch {
    gw_batch base;
    gw_gpu_heap heap;

    gw_region folded;
    float *rows; /* one for each distinct key */
    char *code;  /* of those; without a codec, the rows themselves */
};

bool gw_gpu_split(gw_gpu_heap *heap, gw_batch *batch, const uint64_t *keys, size_t count,
                  size_t shards)
{
    const size_t key_bytes = count * sizeof(uint64_t);
    const size_t place_bytes = (count + 1) * sizeof(uint32_t);
    gw_split_space space = {0};

    batch->count = 0;
    batch->place_count = count;
    memset(batch->shards, 0, (shards + 1) * sizeof *batch->shards);
    if (count == 0)
        return true;
    GW_GPU_LAUNCH(heap, split_bytes, count, &space.cub_bytes);
    if (!gw_region_divide(&batch->region, {&space.cub, space.cub_bytes}, {&space.hashes, key_bytes},
                          {&space.sorted, key_bytes}, {&space.numbers, place_bytes},
                          {&batch->keys, key_bytes}, {&batch->starts, place_bytes},
                          {&batch->places, place_bytes}))
        return false;

    if (gw_driver_locate(keys).gpu < 0) {
        copy(&heap->base, batch->keys, keys, key_bytes);
        keys = batch->keys;
    }
    GW_GPU_LAUNCH(heap, split, batch, keys, count, shards, &space);
    if (finish(&heap->base))
        batch->count = batch->shards[shards];
    return true;
}

static bool split(gw_batch *batch, const uint64_t *keys, size_t count, size_t shards)
{
    return gw_gpu_split(&((gw_gpu_batch *)batch)->heap, batch, keys, count, shards);
}

static bool fold(gw_batch *batch, size_t width, bool summed, gw_codec_id codec, const float *rows)
{
    gw_gpu_batch *gpu = (gw_gpu_batch *)batch;
    const size_t floats = batch->count * width;
    const size_t code_bytes = batch->count * gw_wire_bytes(codec, width);

    if (!gw_region_divide(&gpu->folded, {&gpu->rows, floats * sizeof(float)},
                          {&gpu->code, codec != GW_CODEC_NONE ? code_bytes : 0}))
        return false;
    if (rows != NULL)
        GW_GPU_LAUNCH(&gpu->heap, merge, batch, width, summed, rows, NULL, gpu->rows);
    if (codec == GW_CODEC_NONE)
        gpu->code = (char *)gpu->rows;
    else if (codec == GW_CODEC_8BIT)
        GW_GPU_LAUNCH(&gpu->heap, quantize, batch->count, width, gpu->rows, gpu->code);
    else
        gw_memory_convert(gpu->heap.in, floats, gw_wire_halves(codec, gpu->code),
                          (gw_floats){GW_F32, gpu->rows});
    return true;
}

static void pack(gw_batch *batch, const gw_batch_slice *p, const float *rows, uint64_t *message)
{
    (void)rows;
    gw_gpu_batch *gpu = (gw_gpu_batch *)batch;
    gw_heap *heap = &gpu->heap.base;
    const size_t each = gw_wire_bytes(p->codec, p->width);

    gw_gpu_queue_copy(heap, message, batch->keys + p->first, p->count * sizeof *message);
    gw_gpu_queue_copy(heap, message + p->count, gpu->code + p->first * each, p->count * each);
}

/* NOLINTNEXTLINE(readability-non-const-parameter): the host's writes the rows. */
static void scatter(gw_batch *batch, const gw_batch_slice *p, const float *message, float *rows)
{
    (void)rows;
    gw_gpu_batch *gpu = (gw_gpu_batch *)batch;

    gw_gpu_queue_copy(&gpu->heap.base, gpu->rows + p->first * p->width, message,
                      p->count * p->width * sizeof *message);
}

static void spread(gw_batch *batch, size_t width, float *rows)
{
    gw_gpu_batch *gpu = (gw_gpu_batch *)batch;
    GW_GPU_LAUNCH(&gpu->heap, scatter, batch, width, gpu->rows, rows);
}

static gw_status open_batch(gw_gpu_batch **made, gw_memory in)
{
    static const gw_batch_kernels kernels = {split, fold, pack, scatter, spread};
    gw_gpu_batch *gpu = malloc(sizeof *gpu);
    if (gpu == NULL)
        return gw_fail_memory("a batch");

    *gpu = (gw_gpu_batch){.base = {&kernels, .region = {&gpu->heap.base}},
                          .folded = {&gpu->heap.base}};
    const gw_status status =
        gw_gpu_heap_open(&gpu->heap, in, ((size_t)in.comm->size + 1) * sizeof *gpu->base.shards);
    gpu->base.shards = gpu->heap.findings;
    if (status == GW_OK)
        *made = gpu;
    else
        gw_gpu_batch_close(gpu);
    return status;
}

gw_status gw_gpu_batch_take(gw_gpu_batch **gpu, gw_memory in, gw_batch **batch)
{
    GW_TRY(*gpu == NULL ? open_batch(gpu, in) : GW_OK);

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
    gw_region_free(&gpu->folded);
    gw_gpu_heap_close(&gpu->heap);
    free(gpu);
}
