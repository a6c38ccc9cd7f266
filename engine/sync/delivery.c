/*
 * The way of a finished step's result from the plans into the caller's tensors.
 *
 * Finite results can overflow there, when several are added or the loss scale has grown. Those
 * steps then count as not finite, and must on all ranks alike. So a rank delivers a step before it
 * is due only if that step is finite, and too small to overflow on any other. The rest come alone,
 * in the same wait on all ranks.
 */
#include "base/dtype.h"
#include "base/float_mode.h"
#include "runtime/trace/trace.h"
#include "sync/sync.h"

enum {
    SLAB = 4096 /* values of a half tensor that are held as floats at a time */
};

/* Returns whether the finished step was whole. */
static bool retire_everywhere(gw_sync *sync, uint64_t step)
{
    bool whole = !gw_sync_step_at(sync, step)->cut_short;

    for (size_t i = 0; i < sync->buckets.count; i++) {
        gw_plan_retire(sync->buckets.at[i].plan, step);
        whole &= sync->buckets.at[i].plan->error.status == GW_OK;
    }
    return whole;
}

/* Messages shrink when a warm-up ends, so only the step's own transfers tell. */
static uint64_t bytes_sent(const gw_plan *plan, uint64_t step)
{
    const gw_task *tasks = plan->slots[step % plan->depth].tasks;
    uint64_t bytes = 0;

    for (const gw_task *t = tasks; t < tasks + plan->program.jobs.count; t++)
        if (t->job->kind == GW_JOB_SEND)
            bytes += t->transfer.message.bytes - plan->program.uses.at[t->job->first].variable;
    return bytes;
}

static void count_bytes(gw_sync *sync, uint64_t step)
{
    for (size_t i = 0; i < sync->buckets.count; i++) {
        sync->counters[GW_SYNC_RAW_BYTES] += sync->buckets.at[i].buffers.raw_bytes_sent;
        sync->counters[GW_SYNC_BYTES_SENT] += bytes_sent(sync->buckets.at[i].plan, step);
    }
}

/*
 * Pays the carries that no kernel has added, and returns whether there were any. They join a step,
 * not a wait's delivery: with lag=bounded those differ from rank to rank.
 */
static bool pay_rare_carries(gw_sync *sync, uint64_t step)
{
    bool any = false;

    for (size_t i = 0; i < sync->tensors.count; i++) {
        gw_tensor *tensor = &sync->tensors.at[i];
        if (tensor->rare_carry != NULL) {
            gw_tensor_pay_carry(tensor, gw_tensor_result(sync, tensor, step));
            any = true;
        }
    }
    return any;
}

static void collect_result(gw_sync *sync, uint64_t step)
{
    gw_sync_step *its = gw_sync_step_at(sync, step);

    if (its->weight == 0)
        its->bound = 0;
    else if (its->nonfinite || pay_rare_carries(sync, step) ||
             sync->flags[step % sync->depth].large)
        its->bound = 1;
    else
        its->bound = gw_sync_small_bound(sync);
}

bool gw_sync_collect(gw_sync *sync)
{
    while (sync->collected < sync->finished) {
        if (!retire_everywhere(sync, sync->collected))
            return false;
        if (gw_sync_step_at(sync, sync->collected)->weight > 0)
            count_bytes(sync, sync->collected);
        collect_result(sync, sync->collected);
        sync->collected++;
    }
    return true;
}

/* Sets `sum` to that of the steps to deliver, over a part of a bucket. False if none counts. */
static bool sum_results(gw_memory in, const gw_bucket *bucket, uint64_t end, size_t first,
                        size_t count, char *sum)
{
    const gw_sync *sync = bucket->sync;
    bool any = false;

    for (uint64_t step = sync->delivered; step < end; step++) {
        if (!gw_sync_step_counts(sync, step))
            continue;
        if (!gw_bucket_is_staged(bucket))
            return true;
        gw_segment s = gw_segment_in_plan(bucket->plan, bucket->results, step, first, count);
        while (gw_segment_next(&s)) {
            if (any)
                gw_memory_add(in, s.type, s.count, sum + s.offset, s.data);
            else
                gw_memory_copy(in, sum + s.offset, s.data, s.bytes);
        }
        any = true;
    }
    return any;
}

static bool sum_and_narrow(const gw_sync *sync, gw_memory in, const gw_tensor *tensor, uint64_t end)
{
    const gw_bucket *bucket = &sync->buckets.at[tensor->bucket];
    float on_host[SLAB];
    float *sum = in.device != NULL ? sync->gpu.slab : on_host;
    const size_t slab = in.device != NULL ? sync->gpu.slab_count : SLAB;

    for (size_t done = 0; done < tensor->count; done += slab) {
        const size_t count = GW_MIN(tensor->count - done, slab);
        if (!sum_results(in, bucket, end, tensor->first + done, count, (char *)sum))
            return false;
        gw_memory_convert(in, count, (gw_floats){tensor->type, (uint16_t *)tensor->data + done},
                          (gw_floats){GW_F32, sum});
    }
    return true;
}

static void deliver_tensor(const gw_sync *sync, gw_memory in, const gw_tensor *tensor, uint64_t end)
{
    const gw_bucket *bucket = &sync->buckets.at[tensor->bucket];
    const gw_span span = gw_bucket_is_staged(bucket) && end > sync->delivered
                             ? gw_span_begin(in.comm, in.device, in.stream)
                             : (gw_span){0};
    const bool any = bucket->results.id == bucket->buffers.out.id
                         ? sum_results(in, bucket, end, tensor->first, tensor->count, tensor->data)
                         : sum_and_narrow(sync, in, tensor, end);
    if (!any && tensor->count > 0)
        gw_memory_fill(in, tensor->type, tensor->count, tensor->data, 0);
    gw_span_end_copy(&span, "copy out", tensor->name, end - 1,
                     tensor->count * gw_dtype_size(tensor->type));
}

static void write_tensors(const gw_sync *sync, uint64_t end)
{
    gw_cuda_batch batch;
    const gw_memory in = gw_memory_batched(gw_sync_callers_memory(sync), &batch);

    gw_sync_follow_delivery(sync, in);
    for (size_t i = 0; i < sync->tensors.count; i++)
        deliver_tensor(sync, in, &sync->tensors.at[i], end);
    gw_memory_flush(in);
}

/* Overflows */

/* Of the sum of the steps from the first undelivered one up to `end`. */
static double bound_up_to(const gw_sync *sync, uint64_t end)
{
    double bound = 0;
    for (uint64_t step = sync->delivered; step < end; step++)
        bound += gw_sync_step_at(sync, step)->bound;
    return bound;
}

/* Whether the caller will discard a delivery of those steps. */
static bool will_be_discarded(const gw_sync *sync, uint64_t end)
{
    uint64_t nonfinite = 0;

    for (uint64_t step = sync->delivered; step < end; step++)
        nonfinite += gw_sync_step_at(sync, step)->nonfinite;
    return nonfinite > 0 &&
           (sync->options.nonfinite != GW_NONFINITE_SKIP || nonfinite == end - sync->delivered);
}

static bool tensors_pass(const gw_sync *sync, double bound)
{
    gw_cuda_batch batch;
    const gw_memory in = gw_memory_batched(gw_sync_callers_memory(sync), &batch);

    for (size_t i = 0; i < sync->tensors.count; i++) {
        const gw_tensor *t = &sync->tensors.at[i];
        gw_memory_inspect_within(in, t->type, t->count, t->data, bound * gw_values_largest(t->type),
                                 &sync->flags[sync->depth].large);
    }
    return gw_sync_take_large_flag(sync, in);
}

/* After write_tensors(). */
static bool has_overflowed(const gw_sync *sync, uint64_t end)
{
    return bound_up_to(sync, end) > 1 && !will_be_discarded(sync, end) && tensors_pass(sync, 1);
}

/* With nonfinite=skip their results are dropped. It is too late to undo them. */
static void flag_nonfinite(const gw_sync *sync, uint64_t first, uint64_t end)
{
    for (uint64_t step = first; step < end; step++)
        gw_sync_step_at(sync, step)->nonfinite |= gw_sync_step_counts(sync, step);
    write_tensors(sync, end);
}

/* Deliveries */

static gw_status finish_delivery(gw_sync *sync, uint64_t end)
{
    gw_sync_note_delivery(sync, gw_sync_callers_memory(sync));
    if (sync->residence.device != NULL && sync->comm->failed)
        return gw_memory_outcome(sync->comm);

    sync->first_delivered = sync->delivered;
    for (gw_step_info *info = sync->infos; sync->delivered < end; info++) {
        const gw_sync_step *step = gw_sync_step_at(sync, sync->delivered++);
        *info = (gw_step_info){step->weight, step->nonfinite};
        sync->counters[GW_SYNC_NONFINITE_STEPS] += (uint64_t)info->nonfinite;
    }
    return GW_OK;
}

static bool ranks_may_differ(const gw_sync *sync)
{
    return sync->options.lag == GW_LAG_BOUNDED && sync->options.staleness > 0;
}

/* The streams of the current step's marks may still use the tensors, unless that step has run. */
static void follow_open_marks(const gw_sync *sync)
{
    if (sync->depth == 1 && gw_sync_step_at(sync, sync->step)->weight > 0)
        return;
    for (size_t i = 0; i < sync->buckets.count; i++)
        gw_sync_follow_marks(&sync->buckets.at[i], sync->step, gw_sync_callers_memory(sync));
}

gw_status gw_sync_deliver(gw_sync *sync, uint64_t due)
{
    const fenv_t callers = gw_float_mode_enter();
    uint64_t end = GW_MAX(due, sync->delivered);

    while (ranks_may_differ(sync) && end < sync->collected &&
           gw_sync_step_at(sync, end)->bound <= gw_sync_small_bound(sync) &&
           bound_up_to(sync, end) + gw_sync_small_bound(sync) <= 1)
        end++;
    follow_open_marks(sync);
    write_tensors(sync, end);
    if (has_overflowed(sync, end))
        flag_nonfinite(sync, sync->delivered, end);
    gw_float_mode_leave(&callers);
    return finish_delivery(sync, end);
}

/* The largest of the ranks' values. After a failure the comm has failed, and it means nothing. */
static uint64_t max_over_ranks(gw_sync *sync, uint64_t value)
{
    const gw_signature signature = gw_sync_signature(sync, "a sync's delivery", NULL);

    if (ranks_may_differ(sync))
        gw_negotiate(sync->comm, GW_OK, &signature, sync->options.timeout, &value);
    return value;
}

/* Ranks whose tensors differ keep equal carries only if the whole of them fits everywhere. */
static bool may_overflow_with_carries(const gw_sync *sync)
{
    bool any = false;

    for (size_t i = 0; i < sync->tensors.count; i++) {
        const gw_tensor *t = &sync->tensors.at[i];
        if (!gw_segment_within(gw_tensor_walk(t, GW_CARRY), gw_limit_of(t->type, 0.5)))
            return true;
        any = any || !gw_segment_within(gw_tensor_walk(t, GW_CARRY), 0);
    }
    return any && tensors_pass(sync, 0.5);
}

static void pay_carries(gw_sync *sync, uint64_t end, bool ranks_differ)
{
    /* The undoing of a step may still be queued. */
    for (size_t i = 0; i < sync->buckets.count; i++)
        if (sync->buckets.at[i].buffers.backups[GW_CARRY].id != 0)
            gw_memory_finish(gw_plan_memory(sync->buckets.at[i].plan));
    if (max_over_ranks(sync, will_be_discarded(sync, end) ||
                                 (ranks_differ && may_overflow_with_carries(sync))))
        return;
    for (size_t i = 0; i < sync->tensors.count; i++)
        gw_tensor_pay_carry(&sync->tensors.at[i], gw_tensor_values(sync, &sync->tensors.at[i]));
}

gw_status gw_sync_deliver_all(gw_sync *sync)
{
    const fenv_t callers = gw_float_mode_enter();
    const uint64_t end = sync->step;
    const uint64_t common =
        max_over_ranks(sync, sync->delivered); /* the first step that no rank has had */
    const bool differ = max_over_ranks(sync, sync->delivered != common);

    write_tensors(sync, end);
    if (max_over_ranks(sync, has_overflowed(sync, end)))
        flag_nonfinite(sync, common, end);
    pay_carries(sync, end, differ);
    gw_float_mode_leave(&callers);

    const gw_status status = finish_delivery(sync, end);
    return status == GW_OK ? gw_memory_outcome(sync->comm) : status;
}

/* The loss scale */

/* Whether any of the undelivered steps before `end` passes that share of the range. */
static bool results_pass(const gw_sync *sync, uint64_t end, double bound)
{
    gw_cuda_batch batch;
    const gw_memory in = gw_memory_batched(gw_sync_callers_memory(sync), &batch);

    for (uint64_t step = sync->delivered; step < end; step++) {
        for (size_t i = 0; gw_sync_step_at(sync, step)->bound > 0 && i < sync->tensors.count; i++) {
            const gw_tensor *t = &sync->tensors.at[i];
            for (gw_segment s = gw_tensor_result(sync, t, step); gw_segment_next(&s);)
                gw_memory_inspect_within(in, s.type, s.count, s.data, gw_limit_of(t->type, bound),
                                         &sync->flags[sync->depth].large);
        }
    }
    return gw_sync_take_large_flag(sync, in);
}

/* Comes before the undelivered results are multiplied by `factor`, and fails if they may not be. */
static gw_status let_results_grow(gw_sync *sync, double factor)
{
    /* Some rank has delivered the steps before this one as finite, so all must be able to. */
    const uint64_t common = max_over_ranks(sync, sync->delivered);
    const bool overflows =
        bound_up_to(sync, common) * factor > 1 &&
        results_pass(sync, common, 1 / (factor * (double)(common - sync->delivered)));

    if (max_over_ranks(sync, overflows) && !sync->comm->failed)
        return gw_fail(
            GW_ERR_STATE,
            "gw_sync_set_loss_scale: at %g times the scale, results that only some ranks "
            "have delivered could overflow on the others; call gw_sync_drain first",
            factor);
    for (uint64_t step = sync->delivered; step < sync->step; step++)
        gw_sync_step_at(sync, step)->bound *= factor;
    return gw_memory_outcome(sync->comm);
}

static void rescale(const gw_sync *sync, const gw_tensor *tensor, double factor)
{
    gw_tensor_scale(tensor, factor);
    /* Also those that this rank has delivered: a checkpoint may need them for another. */
    for (uint64_t step = sync->step - GW_MIN(sync->step, sync->options.staleness);
         step < sync->step; step++)
        for (gw_segment s = gw_tensor_result(sync, tensor, step); gw_segment_next(&s);)
            gw_memory_scale(s.in, s.type, s.count, s.data, factor);
    for (uint64_t slot = 0; slot < gw_tensor_copies(sync, tensor, GW_ESTIMATES); slot++)
        for (gw_segment s = gw_tensor_walk_copy(sync, tensor, GW_ESTIMATES, slot);
             gw_segment_next(&s);)
            gw_memory_scale(s.in, s.type, s.count, s.data, factor);
    gw_segment_scale_state(gw_tensor_walk_copy(sync, tensor, GW_ESTIMATED_MOMENTUM, 0), factor);
}

gw_status gw_sync_set_loss_scale(gw_sync *sync, double scale)
{
    GW_TRY(gw_sync_check(sync));
    if (scale == sync->loss_scale) {
        sync->scale_known = true;
        return GW_OK;
    }

    if (gw_sync_is_local(sync))
        return gw_fail(GW_ERR_STATE, "weights have no loss scale; with exchange=weights, unscale "
                                     "the gradients before the optimizer's step");

    const double factor = sync->scale_known ? scale / sync->loss_scale : 1;
    gw_status status = GW_OK;
    gw_signature signature = gw_sync_signature(sync, __func__, NULL);
    gw_text line = {0};
    gw_text_add(&line, "the scale=%.17g\n", scale);
    gw_signature_add(&signature, line.chars);
    if (!(scale >= 1e-30 && scale <= 1e30))
        status = gw_fail(GW_ERR_ARGUMENT, "a loss scale is a number from 1e-30 to 1e30");
    GW_TRY(gw_sync_settle(sync, status, &signature));
    if (factor > 1)
        GW_TRY(let_results_grow(sync, factor));

    const fenv_t callers = gw_float_mode_enter();
    for (size_t i = 0; i < sync->tensors.count; i++)
        rescale(sync, &sync->tensors.at[i], factor);
    gw_float_mode_leave(&callers);
    sync->loss_scale = scale;
    sync->scale_known = true;
    gw_memory_finish(gw_idle_memory(sync->comm, sync->residence.device));
    return gw_memory_outcome(sync->comm);
}
