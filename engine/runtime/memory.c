#include "runtime/memory.h"

#include "runtime/cuda/driver.h"
#include "runtime/cuda/gpu_plan.h"
#include "runtime/trace/trace.h"

#include <math.h>
#include <string.h>

#define LAUNCH_NOW(in, found, launcher, ...)                                                     \
    do {                                                                                         \
        const int gpu = (in).device->ordinal;                                                    \
        const gw_cuda_queue queue = {(in).stream, NULL, (int *)(found)};                         \
        void *previous;                                                                          \
        gw_status status = gw_cuda.enter(gpu, &previous);                                        \
        if (status == GW_OK)                                                                     \
            status =                                                                             \
                gw_cuda.check(gpu, gw_cuda.launchers->launcher(&queue, __VA_ARGS__), #launcher); \
        gw_driver_restore(previous);                                                             \
        gw_memory_accept(in, status);                                                            \
    } while (0)

#define LAUNCH(in, ...)              \
    do {                             \
        gw_memory_flush(in);         \
        LAUNCH_NOW(in, __VA_ARGS__); \
    } while (0)

void gw_memory_accept(gw_memory in, gw_status status)
{
    if (status != GW_OK)
        gw_comm_abort_async(in.comm, status);
}

gw_memory gw_plan_memory(const gw_plan *plan)
{
    if (plan->gpu_plan == NULL || plan->lent != NULL)
        return (gw_memory){0};
    return (gw_memory){plan->comm, plan->device, plan->gpu_plan->stream, plan->timeout};
}

gw_memory gw_memory_batched(gw_memory in, gw_cuda_copies *batch)
{
    batch->count = 0;
    /* A trace times each copy by itself. */
    in.batch = in.device != NULL && !gw_is_traced(in.comm) ? batch : NULL;
    return in;
}

void gw_memory_flush(gw_memory in)
{
    if (in.batch == NULL || in.batch->count == 0)
        return;
    LAUNCH_NOW(in, NULL, copy_all, in.batch);
    in.batch->count = 0;
}

void gw_memory_copy(gw_memory in, void *to, const void *from, size_t bytes)
{
    if (in.device == NULL) {
        memcpy(to, from, bytes);
    } else if (in.batch == NULL) {
        gw_memory_accept(in, gw_cuda.copy(in.device->ordinal, in.stream, to, from, bytes));
    } else {
        in.batch->at[in.batch->count++] = (gw_cuda_copy){to, from, bytes};
        if (in.batch->count == GW_CUDA_MOST_COPIES)
            gw_memory_flush(in);
    }
}

void gw_memory_finish(gw_memory in)
{
    gw_memory_flush(in);
    if (in.device != NULL)
        gw_memory_accept(in, gw_device_await(in.device, in.comm, in.stream, in.timeout));
}

void gw_memory_copy_now(gw_memory in, void *to, const void *from, size_t bytes)
{
    gw_memory_finish(in);
    if (in.device == NULL)
        memcpy(to, from, bytes);
    else if (!in.comm->failed)
        gw_memory_accept(in, gw_device_copy(in.device, to, from, bytes));
}

void gw_memory_fill(gw_memory in, gw_dtype type, size_t count, void *values, double value)
{
    if (in.device == NULL)
        gw_values_fill(type, count, values, value);
    else
        LAUNCH(in, NULL, fill, type, count, values, value);
}

void gw_memory_scale(gw_memory in, gw_dtype type, size_t count, void *values, double factor)
{
    if (in.device == NULL)
        gw_values_scale(type, count, values, factor);
    else
        LAUNCH(in, NULL, scale, type, count, values, factor);
}

void gw_memory_add(gw_memory in, gw_dtype type, size_t count, void *values, const void *addends)
{
    if (in.device == NULL)
        gw_values_add(type, count, values, addends, 1);
    else
        LAUNCH(in, NULL, add, type, count, values, addends, 1);
}

void gw_memory_clamp(gw_memory in, gw_dtype type, size_t count, void *state, void *backup,
                     double limit)
{
    if (in.device == NULL)
        gw_values_clamp(type, count, state, backup, limit);
    else
        LAUNCH(in, NULL, clamp, type, count, state, backup, limit);
}

void gw_memory_unclamp(gw_memory in, gw_dtype type, size_t count, void *state, const void *backup,
                       double limit)
{
    if (in.device == NULL)
        gw_values_unclamp(type, count, state, backup, limit);
    else
        LAUNCH(in, NULL, unclamp, type, count, state, backup, limit);
}

void gw_memory_convert(gw_memory in, size_t count, gw_floats to, gw_floats from)
{
    if (in.device == NULL)
        gw_half_convert(count, to, from);
    else
        LAUNCH(in, NULL, convert, count, to, from);
}

void gw_memory_weighted_sum(gw_memory in, size_t count, gw_floats a, double factor_a, gw_floats b,
                            double factor_b, float *out)
{
    if (in.device == NULL)
        gw_half_weighted_sum(count, a, factor_a, b, factor_b, out);
    else
        LAUNCH(in, NULL, weighted_sum, count, a, factor_a, b, factor_b, out);
}

void gw_memory_probe(gw_memory in, size_t count, float *probes, const float *result,
                     const float *carry, const uint16_t *input)
{
    if (in.device == NULL)
        gw_f16_probe(count, probes, result, carry, input);
    else
        LAUNCH(in, NULL, probe, count, probes, result, carry, input);
}

void gw_memory_narrow_carrying(gw_memory in, size_t count, uint16_t *out, const float *result,
                               float *carry, const float *probes)
{
    if (in.device == NULL)
        gw_f16_narrow_carrying(count, out, result, carry, probes);
    else
        LAUNCH(in, NULL, narrow_carrying, count, out, result, carry, probes);
}

void gw_memory_spoil(gw_memory in, gw_dtype type, size_t count, void *values)
{
    if (in.device != NULL)
        LAUNCH(in, NULL, spoil, type, count, values);
    else if (!gw_values_finite(type, count, values))
        gw_values_fill(type, count, values, NAN);
}

void gw_memory_inspect(gw_memory in, gw_dtype type, size_t count, const void *values,
                       atomic_int *found)
{
    if (in.device != NULL)
        LAUNCH(in, found, inspect, type, count, values);
    else if (!gw_values_finite(type, count, values))
        *found = 1;
}

void gw_memory_inspect_code(gw_memory in, const gw_codec *codec, size_t count, const void *code,
                            atomic_int *found)
{
    if (in.device != NULL)
        LAUNCH(in, found, inspect_code, codec, count, code);
    else if (!gw_codec_is_finite(codec, count, code))
        *found = 1;
}

void gw_memory_inspect_within(gw_memory in, gw_dtype type, size_t count, const void *values,
                              double limit, atomic_int *found)
{
    if (in.device != NULL)
        LAUNCH(in, found, inspect_within, type, count, values, limit);
    else if (!gw_values_within(type, count, values, limit))
        *found = 1;
}
