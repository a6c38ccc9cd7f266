/* The way of a finished step's result from the plans into the caller's tensors. */
#include "api/sync.h"
#include "base/dtype.h"
#include "codelets/half.h"
#include "codelets/values.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum {
    SLAB = 4096 /* values of a half tensor that are held as floats at a time */
};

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

/* Messages shrink when a warm-up ends, so only the step's own transfers tell. */
static uint64_t bytes_sent(const gw_plan *plan, uint64_t step)
{
    const gw_task *tasks = plan->slots[step % plan->depth].tasks;
    uint64_t bytes = 0;

    for (const gw_task *t = tasks; t < tasks + plan->program.jobs.count; t++)
        if (t->job->kind == GW_JOB_SEND)
            bytes += t->transfer.bytes - plan->program.uses.at[t->job->first].variable;
    return bytes;
}

static void count_bytes(gw_sync *sync, uint64_t step)
{
    for (size_t i = 0; i < sync->buckets.count; i++) {
        sync->counters[GW_SYNC_RAW_BYTES] += sync->buckets.at[i].buffers.raw_bytes_sent;
        sync->counters[GW_SYNC_BYTES_SENT] += bytes_sent(sync->buckets.at[i].plan, step);
    }
}

/* The step has been reported as finite, so a finite value must stay so. */
static void narrow_saturating(gw_dtype type, size_t count, void *halves, float *values)
{
    const float largest = type == GW_F16 ? 0x1.ffcp15F : 0x1.fep127F;

    for (size_t i = 0; i < count; i++) {
        const float size = fabsf(values[i]);
        const bool beyond = (size > largest) & (size < INFINITY);
        values[i] = beyond ? copysignf(largest, values[i]) : values[i];
    }
    gw_half_convert(count, (gw_floats){type, halves}, (gw_floats){GW_F32, values});
}

/* Spends the carry, which is of the working type. */
static void add_carry(const gw_stretch *result, void *carry)
{
    const gw_stretch *s = result;
    const gw_dtype type = gw_dtype_working(s->type);
    char *part = (char *)carry + s->offset / gw_dtype_size(s->type) * gw_dtype_size(type);

    if (type == s->type) {
        gw_values_add(type, s->count, s->data, part, 1);
    } else {
        const gw_floats sum = {type, part};
        gw_half_reduce(GW_OP_SUM, s->count, sum, (gw_floats){s->type, s->data}, 1, sum);
        narrow_saturating(s->type, s->count, s->data, sum.data);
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
            add_carry(&s, tensor->carry);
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
            count_bytes(sync, sync->collected);
        if (gw_sync_stands(sync, sync->collected))
            add_carries(sync, sync->collected);
        sync->collected++;
    }
    return true;
}

/* Sets `sum` to that of the steps to deliver, over a part of a bucket. False if none stands. */
static bool sum_results(const gw_sync *sync, const gw_bucket *bucket, uint64_t end, size_t first,
                        size_t count, char *sum)
{
    bool any = false;

    for (uint64_t step = sync->delivered; step < end; step++) {
        if (!gw_sync_stands(sync, step))
            continue;
        gw_stretch s = gw_stretch_walk(bucket->plan, bucket->results, step, first, count);
        while (bucket->staged && gw_stretch_next(&s)) {
            if (any)
                gw_values_add(s.type, s.count, sum + s.offset, s.data, 1);
            else
                memcpy(sum + s.offset, s.data, s.bytes);
        }
        any = true;
    }
    return any;
}

static bool sum_and_narrow(const gw_sync *sync, const gw_tensor *tensor, uint64_t end)
{
    const gw_bucket *bucket = &sync->buckets.at[tensor->bucket];
    float sum[SLAB];

    for (size_t done = 0; done < tensor->count; done += SLAB) {
        const size_t count = GW_MIN(tensor->count - done, (size_t)SLAB);
        if (!sum_results(sync, bucket, end, tensor->first + done, count, (char *)sum))
            return false;
        narrow_saturating(tensor->type, count, (uint16_t *)tensor->data + done, sum);
    }
    return true;
}

static void deliver_tensor(const gw_sync *sync, const gw_tensor *tensor, uint64_t end)
{
    const gw_bucket *bucket = &sync->buckets.at[tensor->bucket];
    const bool any =
        bucket->results.id == bucket->buffers.out.id
            ? sum_results(sync, bucket, end, tensor->first, tensor->count, tensor->data)
            : sum_and_narrow(sync, tensor, end);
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
