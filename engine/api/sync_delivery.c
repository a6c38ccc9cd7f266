/* The way of a finished step's result from the plans into the caller's tensors. */
#include "api/sync.h"
#include "codelets/values.h"

#include <stdlib.h>
#include <string.h>

static bool retire_everywhere(gw_sync *sync, uint64_t step, bool *whole)
{
    bool ended = gw_plan_retire(sync->roll_call, step);

    *whole = sync->roll_call->error.status == GW_OK;
    for (size_t i = 0; ended && i < sync->buckets.count; i++) {
        ended = gw_plan_retire(sync->buckets.at[i].plan, step);
        *whole &= sync->buckets.at[i].plan->error.status == GW_OK;
    }
    return ended;
}

static void count_bytes(gw_sync *sync)
{
    for (size_t i = 0; i < sync->buckets.count; i++) {
        sync->counters[GW_SYNC_RAW_BYTES] += sync->buckets.at[i].buffers.raw_bytes_sent;
        sync->counters[GW_SYNC_BYTES_SENT] += sync->buckets.at[i].bytes_sent;
    }
}

/* A carry joins a step, not a delivery: with lag=bounded those differ from rank to rank. */
static void add_carries(gw_sync *sync, uint64_t step)
{
    for (size_t i = 0; i < sync->tensors.count; i++) {
        gw_tensor *tensor = &sync->tensors.at[i];
        if (tensor->carry == NULL)
            continue;
        for (gw_stretch s = gw_tensor_walk(sync, tensor, step); gw_stretch_next(&s);)
            gw_values_add(tensor->type, s.count, s.data, (char *)tensor->carry + s.offset, 1);
        free(tensor->carry);
        tensor->carry = NULL;
    }
}

bool gw_sync_collect(gw_sync *sync)
{
    bool whole = true;

    while (sync->collected < sync->finished && retire_everywhere(sync, sync->collected, &whole)) {
        if (!whole)
            return false;
        if (gw_sync_step_at(sync, sync->collected)->weight > 0)
            count_bytes(sync);
        if (gw_sync_stands(sync, sync->collected))
            add_carries(sync, sync->collected);
        sync->collected++;
    }
    return true;
}

static void deliver_tensor(const gw_sync *sync, const gw_tensor *tensor, uint64_t end)
{
    const bool staged = sync->buckets.at[tensor->bucket].staged;
    bool any = false;

    for (uint64_t step = sync->delivered; step < end; step++) {
        if (!gw_sync_stands(sync, step))
            continue;
        for (gw_stretch s = gw_tensor_walk(sync, tensor, step); staged && gw_stretch_next(&s);) {
            char *to = (char *)tensor->data + s.offset;
            if (any)
                gw_values_add(tensor->type, s.count, to, s.data, 1);
            else
                memcpy(to, s.data, s.bytes);
        }
        any = true;
    }
    if (!any)
        gw_values_fill(tensor->type, tensor->count, tensor->data, 0);
}

void gw_sync_deliver(gw_sync *sync, uint64_t end)
{
    for (size_t i = 0; i < sync->tensors.count; i++)
        deliver_tensor(sync, &sync->tensors.at[i], end);

    sync->first_delivered = sync->delivered;
    for (gw_step_info *info = sync->infos; sync->delivered < end; info++) {
        const gw_sync_step *step = gw_sync_step_at(sync, sync->delivered++);
        *info = (gw_step_info){step->weight, step->nonfinite};
        sync->counters[GW_SYNC_NONFINITE_STEPS] += (uint64_t)info->nonfinite;
    }
}
