/*
 * What a sync on a GPU has besides. Its buckets live there; its weights stay on the host.
 *
 * Copies into and out of the slots go to the caller's own stream. A mark records an event there,
 * for which its bucket's stream waits once the bucket is launched.
 */
#include "sync/sync.h"

#include <stdlib.h>

enum {
    SLAB = 1 << 22 /* values; enough that a launch costs little beside its work */
};

typedef struct gw_mark {
    gw_event event;
    uint64_t step_plus_one; /* in which it was last recorded */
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
        for (size_t i = 0; sync->gpu.marks != NULL && i < sync->tensors.count * sync->depth; i++)
            gw_cuda.close_event(device->ordinal, sync->gpu.marks[i].event);
    }
    free(sync->gpu.marks);
    sync->flags = NULL;
    sync->gpu = (gw_sync_gpu){0};
}

static void accept_order(gw_memory in, gw_status status)
{
    if (status != GW_OK)
        gw_device_give_up(in.device, in.comm);
    gw_memory_accept(in, status);
}

/* Marks */

static gw_mark *mark_of(const gw_sync *sync, size_t tensor, uint64_t step)
{
    return &sync->gpu.marks[tensor * sync->depth + step % sync->depth];
}

void gw_sync_note_mark(gw_sync *sync, const gw_tensor *tensor, uint64_t step)
{
    const gw_memory in = gw_sync_callers_memory(sync);
    if (in.device == NULL)
        return;
    gw_mark *mark = mark_of(sync, (size_t)(tensor - sync->tensors.at), step);
    const gw_status status = gw_cuda.record(in.device->ordinal, in.stream, &mark->event);

    mark->step_plus_one = status == GW_OK ? step + 1 : 0;
    accept_order(in, status);
}

void gw_sync_follow_marks(const gw_bucket *bucket, uint64_t step, gw_memory in)
{
    for (size_t i = 0; in.device != NULL && i < bucket->indices.count; i++) {
        const gw_mark *mark = mark_of(bucket->sync, bucket->indices.at[i], step);
        if (mark->step_plus_one == step + 1)
            accept_order(in, gw_cuda.follow(in.device->ordinal, in.stream, mark->event));
    }
}

void gw_sync_forget_marks(const gw_bucket *bucket, uint64_t step)
{
    for (size_t i = 0; i < bucket->indices.count; i++)
        mark_of(bucket->sync, bucket->indices.at[i], step)->step_plus_one = 0;
}

/* Deliveries */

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

bool gw_sync_take_large_flag(const gw_sync *sync, gw_memory in)
{
    gw_memory_finish(in);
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
