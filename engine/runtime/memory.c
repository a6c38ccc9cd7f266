#include "runtime/memory.h"

#include "base/dtype.h"
#include "cuda/driver.h"
#include "runtime/cuda/gpu_plan.h"
#include "runtime/trace/trace.h"

#include <math.h>
#include <string.h>

void gw_memory_accept(gw_memory in, gw_status status)
{
    if (status != GW_OK)
        gw_comm_abort_async(in.comm, status);
}

gw_status gw_memory_outcome(gw_comm *comm)
{
    if (!comm->failed)
        return GW_OK;
    gw_comm_flush_abort(comm);
    return gw_error_raise(&comm->failure);
}

bool gw_memory_enter(gw_memory in, void **previous)
{
    if (in.comm->failed)
        return false;
    const gw_status status = gw_cuda.enter(in.device->ordinal, previous);
    if (status != GW_OK)
        gw_driver_restore(*previous);
    gw_memory_accept(in, status);
    return status == GW_OK;
}

void gw_memory_leave(gw_memory in, void *previous, int result, const char *what)
{
    const gw_status status = gw_cuda.check(in.device->ordinal, result, what);
    gw_driver_restore(previous);
    gw_memory_accept(in, status);
}

gw_memory gw_plan_memory(const gw_plan *plan)
{
    if (plan->gpu_plan == NULL)
        return (gw_memory){0};
    return (gw_memory){plan->comm, plan->device, plan->gpu_plan->stream, plan->timeout};
}

gw_memory gw_idle_memory(gw_comm *comm, gw_device *device)
{
    return (gw_memory){comm, device, device != NULL ? device->utility : NULL, comm->timeout};
}

gw_memory gw_memory_batched(gw_memory in, gw_cuda_batch *batch)
{
    /* A trace times each pass by itself. */
    if (in.device != NULL && !gw_is_traced(in.comm)) {
        *batch = (gw_cuda_batch){in.device->pages};
        in.batch = batch;
    }
    return in;
}

gw_cuda_queue gw_memory_queue(gw_memory in)
{
    return (gw_cuda_queue){.stream = in.stream, .batch = in.batch};
}

void gw_memory_flush(gw_memory in)
{
    const gw_cuda_queue on = gw_memory_queue(in);
    void *previous;

    if (in.batch == NULL || in.batch->recording == NULL)
        return;
    if (gw_memory_enter(in, &previous))
        gw_memory_leave(in, previous, gw_cuda.launchers->flush(&on), "a launch");
    else
        gw_cuda.launchers->discard(in.batch);
}

void gw_memory_copy(gw_memory in, void *to, const void *from, size_t bytes)
{
    if (in.device == NULL)
        memcpy(to, from, bytes);
    else if (in.batch == NULL)
        gw_memory_accept(in, gw_cuda.copy(in.device->ordinal, in.stream, to, from, bytes));
    else
        GW_LAUNCH(in, NULL, launchers, copy, to, from, bytes);
}

void gw_memory_finish(gw_memory in)
{
    gw_memory_flush(in);
    if (in.device != NULL)
        gw_memory_accept(in, gw_device_await(in.device, in.comm, in.stream, in.timeout));
}

void gw_memory_copy_now(gw_memory in, void *to, const void *from, size_t bytes)
{
    if (in.device == NULL) {
        memcpy(to, from, bytes);
        return;
    }
    gw_memory_flush(in);
    if (in.stream != in.device->utility) /* in which the copy goes */
        gw_memory_finish(in);
    if (!in.comm->failed)
        gw_memory_accept(in, gw_device_copy(in.device, to, from, bytes));
}

void gw_memory_assign(gw_memory in, size_t count, gw_floats to, gw_floats from)
{
    if (to.type != from.type)
        gw_memory_convert(in, count, to, from);
    else if (count > 0)
        gw_memory_copy(in, to.data, from.data, count * gw_dtype_size(to.type));
}

void gw_memory_spoil(gw_memory in, gw_dtype type, size_t count, void *values)
{
    if (in.device != NULL)
        GW_LAUNCH(in, NULL, launchers, spoil, type, count, values);
    else if (!gw_values_finite(type, count, values))
        gw_values_fill(type, count, values, NAN);
}

void gw_memory_inspect(gw_memory in, gw_dtype type, size_t count, const void *values,
                       atomic_int *found)
{
    if (in.device != NULL)
        GW_LAUNCH(in, found, launchers, inspect, type, count, values);
    else if (!gw_values_finite(type, count, values))
        *found = 1;
}

void gw_memory_inspect_code(gw_memory in, const gw_codec *codec, size_t count, const void *code,
                            atomic_int *found)
{
    if (in.device != NULL)
        GW_LAUNCH(in, found, launchers, inspect_code, codec, count, code);
    else if (!gw_codec_is_finite(codec, count, code))
        *found = 1;
}

void gw_memory_inspect_within(gw_memory in, gw_dtype type, size_t count, const void *values,
                              double limit, atomic_int *found)
{
    if (in.device != NULL)
        GW_LAUNCH(in, found, launchers, inspect_within, type, count, values, limit);
    else if (!gw_values_within(type, count, values, limit))
        *found = 1;
}
