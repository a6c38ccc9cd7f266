/*
 * Local steps: a sync whose tensors are weights.
 *
 * The caller's steps are only counted here. Once in a period, the rank's progress goes through the
 * buckets as a gradient would, in one step of the sync's own: an exchange. Its result is applied
 * before the next exchange begins, so one slot is enough for any `staleness`.
 */
#include "base/clock.h"
#include "base/float_mode.h"
#include "collectives/invocation.h"
#include "sync/outer.h"
#include "sync/sync.h"

#include <gradweave/collectives.h>

#include <stdlib.h>

/* Passes over the tensors */

static char *at(char *values, size_t offset)
{
    return values != NULL ? values + offset : NULL;
}

typedef void (*outer_pass)(const gw_outer *o);

/* Goes tile by tile. */
static void run_on(gw_sync *sync, gw_memory in, const gw_tensor *t, outer_pass pass,
                   gw_outer_rule rule)
{
    const fenv_t callers = gw_float_mode_enter();

    for (gw_segment s = gw_tensor_result(sync, t, 0); gw_segment_next(&s);) {
        const size_t first = s.offset / gw_dtype_size(s.type);
        pass(&(gw_outer){in,
                         s.count,
                         {t->type, at(t->data, first * gw_dtype_size(t->type))},
                         {s.type, s.data},
                         at(gw_tensor_copy(sync, t, GW_ANCHOR, 0), s.offset),
                         at(gw_tensor_copy(sync, t, GW_OUTER_MOMENTUM, 0), s.offset),
                         at(gw_tensor_copy(sync, t, GW_ORIGIN, 0), s.offset),
                         rule});
    }
    gw_float_mode_leave(&callers);
}

static gw_status run_on_all(gw_sync *sync, outer_pass pass, gw_outer_rule rule)
{
    gw_cuda_batch batch;
    const gw_memory in = gw_memory_batched(gw_sync_callers_memory(sync), &batch);

    gw_sync_follow_delivery(sync, in);
    for (size_t i = 0; i < sync->tensors.count; i++)
        run_on(sync, in, &sync->tensors.at[i], pass, rule);
    gw_memory_flush(in);
    gw_sync_note_delivery(sync, in);
    return sync->residence.device != NULL ? gw_memory_outcome(sync->comm) : GW_OK;
}

/* Counting */

/* Of this rank in the steps from the last exchange up to `end`, which include the current one. */
static double mean_weight(const gw_sync *sync, uint64_t end)
{
    const gw_local *local = &sync->local;
    const fenv_t callers = gw_float_mode_enter();
    const double sum = local->weight + (end > local->step ? sync->next_weight : 0);
    const double mean = end > local->sent ? sum / (double)(end - local->sent) : 1;

    gw_float_mode_leave(&callers);
    return mean;
}

static void mark_sent(gw_local *local, uint64_t end)
{
    local->sent = end;
    local->weight = 0;
}

static void mark_delivered(gw_sync *sync, gw_step_info info)
{
    gw_local *local = &sync->local;

    if (info.nonfinite)
        sync->counters[GW_SYNC_NONFINITE_STEPS] += local->sent - local->delivered;
    local->infos[0] = local->infos[1];
    local->infos[1] = info;
    local->last_delivery = local->delivered;
    local->delivered = local->sent;
}

/* Exchanges */

static bool is_in_flight(const gw_sync *sync)
{
    return sync->delivered < sync->step;
}

static bool is_due(const gw_sync *sync)
{
    return is_in_flight(sync) && sync->local.step + 1 - sync->local.sent >= sync->options.staleness;
}

/* Launches an exchange, if the current step ends a period and the last one has been applied. */
static void end_period(gw_sync *sync)
{
    const uint64_t end = sync->local.step + 1;

    if (is_in_flight(sync) || end - sync->local.sent < sync->options.period)
        return;

    gw_cuda_batch batch;
    const gw_memory in = gw_memory_batched(gw_sync_callers_memory(sync), &batch);

    sync->local.begun = end;
    gw_sync_begin(sync, mean_weight(sync, end));
    gw_sync_follow_delivery(sync, in);
    for (size_t i = 0; i < sync->tensors.count; i++) {
        const gw_tensor *tensor = &sync->tensors.at[i];
        gw_bucket *bucket = &sync->buckets.at[tensor->bucket];

        run_on(sync, in, tensor, gw_outer_take_progress, (gw_outer_rule){0});
        if (tensor->number + 1 == bucket->ends.count) {
            gw_memory_flush(in);
            gw_sync_note_mark(sync, tensor, sync->step);
            gw_sync_fill(sync, bucket, sync->step);
            gw_progress_nudge(sync->comm);
        }
    }
    gw_sync_note_delivery(sync, in);
    sync->step++;
    mark_sent(&sync->local, end);
}

static gw_status deliver_exchange(gw_sync *sync)
{
    GW_TRY(gw_sync_await_ended(sync));

    const gw_step_info info = {sync->steps->weight, sync->steps->nonfinite};
    GW_TRY(run_on_all(sync, gw_outer_apply,
                      gw_outer_rule_for(&sync->options, info, sync->options.staleness > 0)));
    sync->delivered++;
    mark_delivered(sync, info);
    return GW_OK;
}

/* Steps */

bool gw_local_must_wait(gw_sync *sync)
{
    if (sync->options.staleness == 0)
        end_period(sync);
    return is_due(sync);
}

gw_status gw_local_end_step(gw_sync *sync)
{
    gw_local *local = &sync->local;
    const uint64_t delivered = local->delivered;

    if (gw_local_must_wait(sync))
        GW_TRY(deliver_exchange(sync));
    end_period(sync);
    /* This may be the transfers' only chance to move. */
    while (is_in_flight(sync) && gw_progress_poll())
        ;

    if (local->sent <= local->step) {
        const fenv_t callers = gw_float_mode_enter();
        local->weight += sync->next_weight;
        gw_float_mode_leave(&callers);
    }
    local->first_delivered = delivered;
    local->begun = ++local->step;
    return GW_OK;
}

/*
 * The drain. It may end a period of any length, and nothing follows that would make up for a
 * codec's error. So it takes the exact mean, with the residuals, and leaves the velocity alone.
 */

/* Sets a tensor's slot to the mean progress. `share` is this rank's part of the total weight. */
static gw_status sum_progress(gw_sync *sync, const gw_tensor *t, double share, char *sum,
                              gw_step_info *info)
{
    const gw_signature signature = gw_sync_signature(sync, "gw_sync_drain", t->name);
    const gw_dtype type = gw_dtype_working(t->type);
    gw_bounce_buffer bounce;
    uint64_t sent = 0;

    gw_tensor_get_residual(t, sum);
    for (gw_segment s = gw_tensor_result(sync, t, 0); share > 0 && gw_segment_fetch(&s, &bounce);)
        gw_values_add(type, s.count, sum + s.offset, s.data, share);

    uint64_t any = !gw_values_zero(type, t->count, sum);
    GW_TRY(gw_negotiate(sync->comm, GW_OK, &signature, sync->options.timeout, &any));
    if (any)
        GW_TRY(gw_engine_sum_in_pieces(sync->engine, type, t->count, sum, &sent));
    sync->counters[GW_SYNC_RAW_BYTES] += sent;
    sync->counters[GW_SYNC_BYTES_SENT] += sent;
    info->nonfinite |= !gw_values_finite(type, t->count, sum);
    gw_segment_write(gw_tensor_result(sync, t, 0), sum);
    return GW_OK;
}

static void drop_residuals(gw_sync *sync)
{
    for (size_t i = 0; i < sync->tensors.count; i++) {
        gw_tensor_set_residual(&sync->tensors.at[i], NULL);
        gw_tensor_set_carry(&sync->tensors.at[i], NULL);
    }
}

/* `room` holds any tensor in its working type, or a double. */
static gw_status average(gw_sync *sync, void *room)
{
    const double weight = *(double *)room = mean_weight(sync, sync->local.step);

    GW_TRY(gw_engine_sum(sync->engine, GW_F64, 1, room));
    gw_step_info info = {*(double *)room};
    GW_TRY(run_on_all(sync, gw_outer_take_progress, (gw_outer_rule){0}));
    GW_TRY(gw_sync_finish_on_gpu(sync));
    for (size_t i = 0; i < sync->tensors.count; i++)
        GW_TRY(sum_progress(sync, &sync->tensors.at[i], weight > 0 ? weight / info.weight : 0, room,
                            &info));

    const bool skipped = info.nonfinite && sync->options.nonfinite == GW_NONFINITE_SKIP;
    if (!skipped)
        drop_residuals(sync);
    GW_TRY(run_on_all(sync, gw_outer_apply, (gw_outer_rule){.lr = skipped ? 0 : 1}));
    mark_sent(&sync->local, sync->local.step);
    mark_delivered(sync, info);
    return GW_OK;
}

gw_status gw_local_drain(gw_sync *sync)
{
    const gw_signature signature = gw_sync_signature(sync, "gw_sync_drain", NULL);
    const uint64_t delivered = sync->local.delivered;
    size_t bytes = sizeof(double);

    for (size_t i = 0; i < sync->tensors.count; i++)
        bytes = GW_MAX(bytes, gw_state_bytes(&sync->tensors.at[i]));
    void *room = malloc(bytes);
    gw_status status =
        gw_sync_settle(sync, room != NULL ? GW_OK : gw_fail_memory("a drain"), &signature);
    if (status == GW_OK && is_in_flight(sync))
        status = deliver_exchange(sync);
    if (status == GW_OK && room != NULL) {
        const fenv_t callers = gw_float_mode_enter();
        const double start = gw_now();
        status = average(sync, room);
        gw_sync_count_wait(sync, start);
        gw_float_mode_leave(&callers);
        sync->local.first_delivered = delivered;
    }
    gw_comm_dispose(sync->comm, room); /* the transport may still hold it */
    return status;
}

/* The anchor */

gw_status gw_local_start(gw_sync *sync)
{
    gw_local *local = &sync->local;
    gw_text timeout = {0};

    gw_text_add(&timeout, "timeout=%.17g", sync->options.timeout);
    for (const gw_tensor *t = sync->tensors.at; t < sync->tensors.at + sync->tensors.count; t++)
        GW_TRY(gw_broadcast(sync->engine, t->data, t->count, t->type, 0, timeout.chars));
    sync->delivered = sync->step;
    mark_sent(local, local->step);
    local->delivered = local->first_delivered = local->step;
    return run_on_all(sync, gw_outer_start, (gw_outer_rule){0});
}

gw_status gw_sync_set_anchor(gw_sync *sync)
{
    GW_TRY(gw_sync_check(sync));

    const gw_signature signature = gw_sync_signature(sync, __func__, NULL);
    gw_status status = GW_OK;
    if (!gw_sync_is_local(sync))
        status = gw_fail(GW_ERR_STATE, "gw_sync_set_anchor needs the option exchange=weights");
    GW_TRY(gw_sync_settle(sync, status, &signature));
    drop_residuals(sync);
    return gw_local_start(sync);
}
