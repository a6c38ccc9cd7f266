/* The first half of a step: its weight, and the marks that hand its tensors to the library. */
#include "api/sync.h"
#include "base/dtype.h"
#include "runtime/trace.h"

#include <inttypes.h>

/* The total over the most ranks, and a weight times their number, are still finite. */
static const double GREATEST_WEIGHT = 1e300;

gw_status gw_sync_set_weight(gw_sync *sync, double weight)
{
    const gw_status status = gw_sync_check_committed(sync);
    if (status != GW_OK)
        return status;
    if (!(weight >= 0 && weight <= GREATEST_WEIGHT))
        return gw_fail(GW_ERR_ARGUMENT, "a weight is a number from 0 to 1e300, not %g", weight);
    if (sync->begun > sync->step)
        return gw_fail(GW_ERR_STATE,
                       "step %" PRIu64 " has begun; weight it before marking a tensor", sync->step);
    sync->next_weight = weight;
    return GW_OK;
}

static void copy_in(const gw_sync *sync, const gw_tensor *tensor, uint64_t step)
{
    const gw_memory in = gw_sync_callers_memory(sync);
    const gw_stint stint = gw_stint_begin(in.team, in.device, in.stream);

    for (gw_stretch s = gw_tensor_stage(sync, tensor, step); gw_stretch_next(&s);)
        gw_memory_copy(in, s.data, (const char *)tensor->data + s.offset, s.bytes);
    gw_stint_end_copy(&stint, "copy in", tensor->name, step,
                      tensor->count * gw_dtype_size(tensor->type));
}

/* Once the last tensor is taken, another thread may end the step. */
static void take(gw_sync *sync, gw_tensor *tensor)
{
    gw_bucket *bucket = &sync->buckets.at[tensor->bucket];
    const uint64_t step = sync->step;

    if (sync->next_weight == 0 && atomic_exchange(&tensor->waived, step + 1) == step + 1)
        return;
    gw_sync_begin(sync);
    if (bucket->staged && sync->next_weight > 0)
        copy_in(sync, tensor, step);
    gw_sync_fence_mark(sync, tensor, step);
    if (--bucket->unmarked == 0) {
        gw_sync_fill(sync, bucket, step);
        gw_progress_nudge();
    }
}

gw_status gw_sync_ready(gw_sync *sync, int index)
{
    const gw_status status = gw_sync_check_committed(sync);
    if (status != GW_OK)
        return status;
    if (index < 0 || (size_t)index >= sync->tensors.count)
        return gw_fail(GW_ERR_ARGUMENT, "tensor %d is not one of the sync's %zu", index,
                       sync->tensors.count);

    gw_tensor *tensor = &sync->tensors.at[index];
    const uint64_t step = sync->step;
    if (atomic_exchange(&tensor->marked, step + 1) == step + 1)
        return gw_fail(GW_ERR_STATE, "tensor \"%.200s\" was marked twice in step %" PRIu64,
                       tensor->name, step);
    take(sync, tensor);
    return GW_OK;
}

void gw_sync_mark_rest(gw_sync *sync)
{
    const uint64_t step = sync->step;

    if (sync->tensors.count == 0)
        gw_sync_begin(sync);
    for (size_t i = 0; i < sync->tensors.count; i++) {
        gw_tensor *tensor = &sync->tensors.at[i];
        /* Not an exchange: the next step's marks may come before this loop has ended. */
        uint_fast64_t last = tensor->marked;
        if (last <= step && atomic_compare_exchange_strong(&tensor->marked, &last, step + 1))
            take(sync, tensor);
    }
}

static bool is_unmarked(const gw_sync *sync, const gw_tensor *tensor)
{
    return sync->next_weight > 0 && tensor->marked != sync->step + 1;
}

bool gw_sync_finish_marking(gw_sync *sync, gw_text *unmarked)
{
    for (size_t i = 0; sync->next_weight == 0 && i < sync->tensors.count; i++)
        take(sync, &sync->tensors.at[i]);
    if (sync->tensors.count == 0)
        gw_sync_begin(sync);
    return gw_sync_is_filled(sync) || gw_sync_name_tensors(sync, is_unmarked, unmarked) == 0;
}

void gw_sync_open_marking(gw_sync *sync)
{
    for (size_t i = 0; i < sync->buckets.count; i++)
        sync->buckets.at[i].unmarked = sync->buckets.at[i].ends.count;
    sync->next_weight = 1;
}
