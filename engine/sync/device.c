/*
 * What a sync on a GPU has besides. Its buckets live there; its weights stay on the host.
 *
 * Copies into and out of the slots go to the caller's own stream. A mark raises a fence there, and
 * a bucket is launched once its fences have passed. Were its stream to wait instead, the marks of
 * a host that runs ahead of its GPU would hold up the steps and the buckets before them.
 */
#include "sync/sync.h"

#include <stdlib.h>

enum {
    SLAB = 1 << 22 /* values; enough that a launch costs little beside its work */
};

typedef struct gw_mark {
    gw_fence fence;
    gw_sync *sync;
    gw_bucket_launch *launch;
} gw_mark;

static size_t slab_for(const gw_sync *sync)
{
    size_t count = 0;

    for (size_t i = 0; sync->depth > 1 && i < sync->tensors.count; i++)
        if (sync->tensors.at[i].type == GW_F16 || sync->tensors.at[i].type == GW_BF16)
            count = GW_MAX(count, sync->tensors.at[i].count);
    return GW_MIN(count, (size_t)SLAB);
}

gw_status gw_sync_open_device(gw_sync *sync)
{
    gw_device *device = sync->residence.device;
    gw_sync_gpu *gpu = &sync->gpu;

    if (device == NULL) {
        sync->flags = gw_zeroed(sync->depth + 1, sizeof *sync->flags);
        return sync->flags != NULL ? GW_OK : gw_fail_memory("a sync's steps");
    }
    gpu->marks = gw_zeroed(sync->tensors.count * sync->depth, sizeof *gpu->marks);
    if (gpu->marks == NULL)
        return gw_fail_memory("a sync's marks");

    gpu->slab_count = slab_for(sync);
    GW_TRY(gw_allocator_take(&device->allocator, GW_MEMORY_PINNED,
                             (sync->depth + 1) * sizeof *sync->flags, (void **)&sync->flags));
    sync->flags[sync->depth].large = 0;
    if (gpu->slab_count == 0)
        return GW_OK;
    return gw_allocator_take(&device->allocator, GW_MEMORY_PRIVATE, gpu->slab_count * sizeof(float),
                             (void **)&gpu->slab);
}

void gw_sync_close_device(gw_sync *sync)
{
    gw_device *device = sync->residence.device;

    if (device == NULL) {
        free(sync->flags);
    } else {
        gw_device_release(device, sync->comm, sync->flags);
        gw_device_release(device, sync->comm, sync->gpu.slab);
        gw_cuda.close_event(device->ordinal, sync->gpu.delivery);
    }
    free(sync->gpu.marks);
    sync->flags = NULL;
    sync->gpu = (gw_sync_gpu){0};
}

/* Marks */

static void pass_mark(void *context)
{
    const gw_mark *mark = context;
    gw_sync *sync = mark->sync;

    pthread_mutex_lock(&sync->queue.lock);
    mark->launch->fences--;
    sync->gpu.fences--;
    gw_queue_run(&sync->queue);
    pthread_mutex_unlock(&sync->queue.lock);
}

void gw_sync_fence_mark(gw_sync *sync, const gw_tensor *tensor, uint64_t step)
{
    if (sync->residence.device == NULL)
        return;
    const size_t slot = step % sync->depth;
    gw_mark *mark = &sync->gpu.marks[(size_t)(tensor - sync->tensors.at) * sync->depth + slot];

    *mark = (gw_mark){{sync->comm, pass_mark, mark, sync->options.timeout},
                      sync,
                      gw_sync_launch_at(sync, tensor->bucket, step)};
    pthread_mutex_lock(&sync->queue.lock);
    mark->launch->fences++;
    sync->gpu.fences++;
    pthread_mutex_unlock(&sync->queue.lock);
    gw_fence_raise(&mark->fence, sync->residence.device, gw_callers_stream());
}

/* Deliveries */

static void accept_order(gw_memory in, gw_status status)
{
    if (status != GW_OK)
        gw_device_give_up(in.device, in.comm);
    gw_memory_accept(in, status);
}

void gw_sync_follow_delivery(const gw_sync *sync, gw_memory in)
{
    if (in.device != NULL && sync->gpu.delivery != NULL)
        accept_order(in, gw_cuda.follow(in.device->ordinal, in.stream, sync->gpu.delivery));
}

void gw_sync_note_delivery(gw_sync *sync, gw_memory in)
{
    if (in.device != NULL)
        accept_order(in, gw_cuda.record(in.device->ordinal, in.stream, &sync->gpu.delivery));
}

bool gw_sync_take_large_flag(const gw_sync *sync)
{
    gw_memory_finish(gw_sync_callers_memory(sync));
    return atomic_exchange(&sync->flags[sync->depth].large, 0) != 0;
}

gw_status gw_sync_finish_on_gpu(gw_sync *sync)
{
    if (sync->residence.device == NULL)
        return GW_OK;
    const bool had_failed = sync->comm->failed;

    for (size_t i = 0; i < sync->buckets.count; i++) {
        const gw_memory in = gw_plan_memory(sync->buckets.at[i].plan);
        gw_sync_follow_delivery(sync, in);
        gw_memory_finish(in);
    }
    const gw_status status = gw_memory_outcome(sync->comm);
    return had_failed ? GW_OK : status;
}
