/*
 * A rank's estimates of the results in flight: what each would be if all ranks had its values and
 * its weight. They are made from its own values alone, so they never depend on what has arrived.
 */
#include "base/float_mode.h"
#include "sync/sync.h"

#include <inttypes.h>

void gw_sync_estimate(const gw_sync *sync, gw_memory in, const gw_tensor *tensor)
{
    const gw_floats estimate = {gw_dtype_working(tensor->type),
                                gw_tensor_copy(sync, tensor, GW_ESTIMATES, sync->step)};
    if (estimate.data == NULL)
        return;
    char *velocity = gw_tensor_copy(sync, tensor, GW_ESTIMATED_MOMENTUM, 0);
    const fenv_t callers = gw_float_mode_enter();

    if (sync->next_weight == 0)
        gw_memory_fill(in, estimate.type, tensor->count, estimate.data, 0);
    else
        gw_memory_assign(in, tensor->count, estimate, (gw_floats){tensor->type, tensor->data});
    if (tensor->options.op == GW_REDUCE_SUM)
        gw_memory_scale(in, estimate.type, tensor->count, estimate.data,
                        sync->next_weight * sync->comm->size);
    if (velocity != NULL)
        gw_memory_momentum(in, estimate.type, tensor->count, estimate.data, velocity, estimate.data,
                           tensor->options.momentum);
    gw_float_mode_leave(&callers);
}

static gw_status check_in_flight(const gw_sync *sync, uint64_t step)
{
    GW_TRY(gw_sync_check(sync));
    if (!sync->options.lookahead)
        return gw_fail(GW_ERR_STATE, "gw_sync_in_flight needs the option lookahead=on");
    GW_TRY(gw_sync_check_between_steps(sync, "gw_sync_in_flight"));
    if (step < sync->delivered || step >= sync->step)
        return gw_fail(GW_ERR_ARGUMENT,
                       "step %" PRIu64 " is not in flight: %" PRIu64
                       " steps have ended, and %" PRIu64 " have been delivered",
                       step, sync->step, sync->delivered);
    return GW_OK;
}

static bool fits_tensors(const gw_sync *sync, gw_memory in, uint64_t step)
{
    for (size_t i = 0; i < sync->tensors.count; i++) {
        const gw_tensor *t = &sync->tensors.at[i];
        for (gw_segment s = gw_tensor_walk_copy(sync, t, GW_ESTIMATES, step); gw_segment_next(&s);)
            gw_memory_inspect_within(in, s.type, s.count, s.data, gw_values_largest(t->type),
                                     &sync->flags[sync->depth].large);
    }
    return !gw_sync_take_large_flag(sync, in);
}

gw_status gw_sync_in_flight(gw_sync *sync, uint64_t step)
{
    GW_TRY(check_in_flight(sync, step));

    gw_cuda_batch batch;
    const gw_memory in = gw_memory_batched(gw_sync_callers_memory(sync), &batch);
    const fenv_t callers = gw_float_mode_enter();

    gw_sync_follow_delivery(sync, in);
    /* A NaN would spoil the next gradient, which would spoil the one after it, and so on. */
    const bool usable = fits_tensors(sync, in, step);
    for (size_t i = 0; i < sync->tensors.count; i++) {
        const gw_tensor *t = &sync->tensors.at[i];
        for (gw_segment s = gw_tensor_walk_copy(sync, t, GW_ESTIMATES, step); gw_segment_next(&s);)
            if (usable)
                gw_memory_assign(in, s.count, (gw_floats){t->type, t->data},
                                 (gw_floats){s.type, s.data});
            else
                gw_memory_fill(in, t->type, s.count, t->data, 0);
    }
    gw_memory_flush(in);
    gw_float_mode_leave(&callers);
    gw_sync_note_delivery(sync, in);
    return gw_memory_outcome(sync->comm);
}
