/*
 * Passes over values, wherever they are. On the host each is done at once. On a GPU it is queued,
 * and an error fails the comm.
 */
#ifndef GW_RUNTIME_MEMORY_H
#define GW_RUNTIME_MEMORY_H

#include "codelets/cuda/launchers.h"
#include "runtime/plan.h"

/* Zeroed, it is the host's. */
typedef struct gw_memory {
    gw_comm *comm;
    gw_device *device;
    gw_stream stream;
    double timeout;        /* of a wait for the stream */
    gw_cuda_copies *batch; /* copies that are not queued yet; may be NULL */
} gw_memory;

/* That of a plan's state and scratch, in the order of its kernels. */
gw_memory gw_plan_memory(const gw_plan *plan);

void gw_memory_copy(gw_memory in, void *to, const void *from, size_t bytes);

/*
 * The same memory, but a GPU's copies gather in `batch` until the next other pass, or a flush. They
 * must not depend on each other.
 */
gw_memory gw_memory_batched(gw_memory in, gw_cuda_copies *batch);
void gw_memory_flush(gw_memory in);

/* Waits for what has been queued. */
void gw_memory_finish(gw_memory in);

/* Waits likewise, and then copies unless the comm has failed. One side may be the host's. */
void gw_memory_copy_now(gw_memory in, void *to, const void *from, size_t bytes);

/* As gw_values_*(). */
void gw_memory_fill(gw_memory in, gw_dtype type, size_t count, void *values, double value);
void gw_memory_scale(gw_memory in, gw_dtype type, size_t count, void *values, double factor);
void gw_memory_add(gw_memory in, gw_dtype type, size_t count, void *values, const void *addends);
void gw_memory_clamp(gw_memory in, gw_dtype type, size_t count, void *state, void *backup,
                     double limit);
void gw_memory_unclamp(gw_memory in, gw_dtype type, size_t count, void *state, const void *backup,
                       double limit);

/* As their namesakes in codelets/reduce/half.h. */
void gw_memory_convert(gw_memory in, size_t count, gw_floats to, gw_floats from);
void gw_memory_weighted_sum(gw_memory in, size_t count, gw_floats a, double factor_a, gw_floats b,
                            double factor_b, float *out);
void gw_memory_probe(gw_memory in, size_t count, float *probes, const float *result,
                     const float *carry, const uint16_t *input);
void gw_memory_narrow_carrying(gw_memory in, size_t count, uint16_t *out, const float *result,
                               float *carry, const float *probes);

/* If any value is infinite, makes sure that some are NaN, which no maximum or minimum hides. */
void gw_memory_spoil(gw_memory in, gw_dtype type, size_t count, void *values);

/* Both set `*found` to 1 if there is a NaN or an infinity. For a GPU it is in pinned memory. */
void gw_memory_inspect(gw_memory in, gw_dtype type, size_t count, const void *values,
                       atomic_int *found);
void gw_memory_inspect_code(gw_memory in, const gw_codec *codec, size_t count, const void *code,
                            atomic_int *found);

/* Likewise if there is a NaN, or a magnitude above `limit`. */
void gw_memory_inspect_within(gw_memory in, gw_dtype type, size_t count, const void *values,
                              double limit, atomic_int *found);

/* Fails the comm, from any thread, unless `status` is GW_OK. */
void gw_memory_accept(gw_memory in, gw_status status);

#endif
