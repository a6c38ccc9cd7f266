/*
 * A carry is what a tensor is owed as it is: a residual without feedback, steps that a load had no
 * slot for, or what an f16 result had no room for. It is the same on all ranks, and each finite
 * result or drain takes as much of it as the tensor's type holds.
 *
 * A bucket of f16 with feedback or momentum keeps it in its plan, whose kernels add it. In any
 * other it is rare, and stays on the host.
 */
#include "base/dtype.h"
#include "base/float_mode.h"
#include "sync/sync.h"

#include <stdlib.h>

static gw_dtype carry_type(const gw_tensor *tensor)
{
    return gw_dtype_working(tensor->type);
}

static void drop_if_spent(gw_tensor *tensor)
{
    if (gw_values_zero(carry_type(tensor), tensor->count, tensor->carry)) {
        free(tensor->carry);
        tensor->carry = NULL;
    }
}

/* Carries in plans */

static gw_segment walk_carry(const gw_sync *sync, const gw_tensor *tensor)
{
    const gw_bucket *bucket = &sync->buckets.at[tensor->bucket];
    return gw_segment_walk(bucket->plan, bucket->buffers.carry, 0, tensor->first, tensor->count);
}

void gw_sync_fetch_carries(gw_sync *sync)
{
    for (size_t i = 0; i < sync->tensors.count; i++) {
        gw_tensor *tensor = &sync->tensors.at[i];
        gw_segment s = walk_carry(sync, tensor);
        if (s.buffer == NULL)
            continue;
        tensor->carry = gw_zeroed(tensor->count, gw_dtype_size(s.type));
        if (tensor->carry == NULL) {
            gw_comm_abort_async(sync->comm, gw_fail_memory("a residual"));
            return;
        }
        while (gw_segment_next(&s))
            gw_memory_copy_now(gw_plan_memory(s.plan), (char *)tensor->carry + s.offset, s.data,
                               s.bytes);
        drop_if_spent(tensor);
    }
}

void gw_sync_store_carries(gw_sync *sync)
{
    for (size_t i = 0; i < sync->tensors.count; i++) {
        gw_tensor *tensor = &sync->tensors.at[i];
        gw_segment s = walk_carry(sync, tensor);
        if (s.buffer == NULL)
            continue;
        const gw_memory in = gw_plan_memory(s.plan);
        while (gw_segment_next(&s)) {
            if (tensor->carry != NULL)
                gw_memory_copy_now(in, s.data, (char *)tensor->carry + s.offset, s.bytes);
            else
                gw_memory_fill(in, s.type, s.count, s.data, 0);
        }
        gw_memory_finish(in);
        free(tensor->carry);
        tensor->carry = NULL;
    }
}

/* Carries on the host */

/* `part` is of the tensor's result, which for stale halves is in f32. */
static void add_carry(gw_memory in, const gw_tensor *tensor, gw_segment part)
{
    const size_t first = part.offset / gw_dtype_size(part.type);
    char *carry = (char *)tensor->carry + first * gw_dtype_size(carry_type(tensor));
    void *values = in.device != NULL ? calloc(1, part.bytes) : part.data;

    if (values == NULL) {
        gw_memory_accept(in, gw_fail_memory("a residual"));
        return;
    }
    if (in.device != NULL)
        gw_memory_copy_now(in, values, part.data, part.bytes);
    const fenv_t callers = gw_float_mode_enter();
    gw_values_add_carry(part.type, part.count, values, carry, gw_values_largest(tensor->type));
    gw_float_mode_leave(&callers);
    if (in.device != NULL) {
        gw_memory_copy_now(in, part.data, values, part.bytes);
        free(values);
    }
}

bool gw_sync_carry_into_step(gw_sync *sync, uint64_t step)
{
    gw_device *device = sync->residence.device;
    /* The step has ended, so its slot is in no stream's use. */
    const gw_memory in = {sync->comm, device, device != NULL ? device->utility : NULL,
                          sync->options.timeout};
    bool any = false;

    for (size_t i = 0; i < sync->tensors.count; i++) {
        gw_tensor *tensor = &sync->tensors.at[i];
        if (tensor->carry == NULL)
            continue;
        for (gw_segment s = gw_tensor_walk(sync, tensor, step); gw_segment_next(&s);)
            add_carry(in, tensor, s);
        drop_if_spent(tensor);
        any = true;
    }
    return any;
}

void gw_sync_carry_into_tensors(gw_sync *sync)
{
    for (size_t i = 0; i < sync->tensors.count; i++) {
        gw_tensor *t = &sync->tensors.at[i];
        if (t->carry == NULL)
            continue;
        add_carry(gw_sync_callers_memory(sync), t,
                  (gw_segment){t->data, t->type, t->count, t->count * gw_dtype_size(t->type)});
        drop_if_spent(t);
    }
}
