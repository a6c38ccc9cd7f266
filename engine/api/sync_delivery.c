/* The way of a finished step's result from the plans into the caller's tensors. */
#include "api/sync.h"
#include "base/dtype.h"
#include "base/float_mode.h"
#include "codelets/half.h"
#include "codelets/values.h"
#include "runtime/trace.h"

#include <stdlib.h>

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

/* Spends the carry, which is of the working type. The step is known as finite, and stays so. */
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
        gw_memory_narrow((gw_memory){0}, s->type, s->count, s->data, sum.data);
    }
}

/* Carries are rare, and on the host. The step has ended, so its slot is in no stream's use. */
static void add_carry_on_gpu(const gw_sync *sync, gw_stretch result, void *carry)
{
    gw_device *device = sync->residence.device;
    const gw_memory in = {sync->team, device, device->errands, sync->options.timeout};
    void *on_gpu = result.data;

    result.data = calloc(1, result.bytes);
    if (result.data == NULL) {
        gw_memory_accept(in, gw_fail_memory("a residual"));
        return;
    }
    gw_memory_copy_now(in, result.data, on_gpu, result.bytes);
    add_carry(&result, carry);
    gw_memory_copy_now(in, on_gpu, result.data, result.bytes);
    free(result.data);
}

/* A carry joins a step, not a delivery: with lag=bounded those differ from rank to rank. */
static void add_carries(gw_sync *sync, uint64_t step)
{
    for (size_t i = 0; i < sync->tensors.count; i++) {
        gw_tensor *tensor = &sync->tensors.at[i];
        if (tensor->carry == NULL)
            continue;
        const fenv_t callers = gw_float_mode_enter();
        for (gw_stretch s = gw_tensor_walk(sync, tensor, step); gw_stretch_next(&s);) {
            if (sync->residence.device != NULL)
                add_carry_on_gpu(sync, s, tensor->carry);
            else
                add_carry(&s, tensor->carry);
        }
        gw_float_mode_leave(&callers);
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
    const gw_memory in = gw_sync_callers_memory(sync);
    bool any = false;

    for (uint64_t step = sync->delivered; step < end; step++) {
        if (!gw_sync_stands(sync, step))
            continue;
        gw_stretch s = gw_stretch_walk(bucket->plan, bucket->results, step, first, count);
        while (bucket->staged && gw_stretch_next(&s)) {
            if (any)
                gw_memory_add(in, s.type, s.count, sum + s.offset, s.data);
            else
                gw_memory_copy(in, sum + s.offset, s.data, s.bytes);
        }
        any = true;
    }
    return any;
}

static bool sum_and_narrow(const gw_sync *sync, const gw_tensor *tensor, uint64_t end)
{
    const gw_bucket *bucket = &sync->buckets.at[tensor->bucket];
    const gw_memory in = gw_sync_callers_memory(sync);
    float on_host[SLAB];
    float *sum = in.device != NULL ? sync->gpu.slab : on_host;
    const size_t slab = in.device != NULL ? sync->gpu.slab_count : SLAB;

    for (size_t done = 0; done < tensor->count; done += slab) {
        const size_t count = GW_MIN(tensor->count - done, slab);
        if (!sum_results(sync, bucket, end, tensor->first + done, count, (char *)sum))
            return false;
        gw_memory_narrow(in, tensor->type, count, (uint16_t *)tensor->data + done, sum);
    }
    return true;
}

static void deliver_tensor(const gw_sync *sync, const gw_tensor *tensor, uint64_t end)
{
    const gw_bucket *bucket = &sync->buckets.at[tensor->bucket];
    const gw_memory in = gw_sync_callers_memory(sync);
    const gw_stint stint = bucket->staged && end > sync->delivered
                               ? gw_stint_begin(in.team, in.device, in.stream)
                               : (gw_stint){0};
    const bool any =
        bucket->results.id == bucket->buffers.out.id
            ? sum_results(sync, bucket, end, tensor->first, tensor->count, tensor->data)
            : sum_and_narrow(sync, tensor, end);
    if (!any && tensor->count > 0)
        gw_memory_fill(in, tensor->type, tensor->count, tensor->data, 0);
    gw_stint_end_copy(&stint, "copy out", tensor->name, end - 1,
                      tensor->count * gw_dtype_size(tensor->type));
}

gw_status gw_sync_deliver(gw_sync *sync, uint64_t end)
{
    const gw_memory in = gw_sync_callers_memory(sync);
    const fenv_t callers = gw_float_mode_enter();

    gw_sync_follow_delivery(sync, in);
    for (size_t i = 0; i < sync->tensors.count; i++)
        deliver_tensor(sync, &sync->tensors.at[i], end);
    gw_float_mode_leave(&callers);
    gw_sync_note_delivery(sync, in);
    if (in.device != NULL && sync->team->failed) {
        gw_team_announce(sync->team);
        return gw_error_raise(&sync->team->failure);
    }

    sync->first_delivered = sync->delivered;
    for (gw_step_info *info = sync->infos; sync->delivered < end; info++) {
        const gw_sync_step *step = gw_sync_step_at(sync, sync->delivered++);
        *info = (gw_step_info){step->weight, step->nonfinite};
        sync->counters[GW_SYNC_NONFINITE_STEPS] += (uint64_t)info->nonfinite;
    }
    return GW_OK;
}
