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
    double timeout;       /* of a wait for the stream */
    gw_cuda_batch *batch; /* passes that are not queued yet; may be NULL */
} gw_memory;

/* The memory of a plan's state and scratch, in the order of its kernels. */
gw_memory gw_plan_memory(const gw_plan *plan);

/* Memory that no stream is using, so that work on it follows none. */
gw_memory gw_idle_memory(gw_comm *comm, gw_device *device);

void gw_memory_copy(gw_memory in, void *to, const void *from, size_t bytes);

/*
 * The same memory, but a GPU's passes gather in `batch`, and a flush queues them as one launch. The
 * effect is as if they had run in order. Copies then reach only the GPU and pinned memory. Flush
 * before the batch goes, even if the comm has failed; it is empty afterwards, and can be used
 * again.
 */
gw_memory gw_memory_batched(gw_memory in, gw_cuda_batch *batch);
void gw_memory_flush(gw_memory in);

/* For calling launchers on a GPU's memory, which then join its batch. */
gw_cuda_queue gw_memory_queue(gw_memory in);

/* Waits for what has been queued. */
void gw_memory_finish(gw_memory in);

/*
 * Copies after what has been queued, and waits, unless the comm has failed. One side may be the
 * host's.
 */
void gw_memory_copy_now(gw_memory in, void *to, const void *from, size_t bytes);

/* Makes the GPU current, unless the comm has failed. Leave it if this is true. */
bool gw_memory_enter(gw_memory in, void **previous);
void gw_memory_leave(gw_memory in, void *previous, int result, const char *what);

/* Calls the launcher `name` of one of gw_cuda's tables. It may report to `found`. Only those of
 * launchers.h take a batch. */
#define GW_LAUNCH(in, found, table, name, ...)                                             \
    do {                                                                                   \
        const gw_cuda_queue on_ = {(in).stream, NULL, (int *)(found), (in).batch};         \
        void *previous_;                                                                   \
        if (gw_memory_enter(in, &previous_))                                               \
            gw_memory_leave(in, previous_, gw_cuda.table->name(&on_, __VA_ARGS__), #name); \
    } while (0)

/* Runs a function of the codelets, or queues the launcher that takes the same arguments. */
#define GW_PASS(in, function, launcher, ...)                        \
    do {                                                            \
        const gw_memory in_ = (in);                                 \
        if (in_.device == NULL)                                     \
            function(__VA_ARGS__);                                  \
        else                                                        \
            GW_LAUNCH(in_, NULL, launchers, launcher, __VA_ARGS__); \
    } while (0)

#define gw_memory_fill(in, ...) GW_PASS(in, gw_values_fill, fill, __VA_ARGS__)
#define gw_memory_scale(in, ...) GW_PASS(in, gw_values_scale, scale, __VA_ARGS__)
#define gw_memory_add(in, ...) GW_PASS(in, gw_values_add, add, __VA_ARGS__, 1)
#define gw_memory_add_scaled(in, ...) GW_PASS(in, gw_values_add, add, __VA_ARGS__)
#define gw_memory_momentum(in, ...) GW_PASS(in, gw_values_momentum, momentum, __VA_ARGS__)
#define gw_memory_clamp(in, ...) GW_PASS(in, gw_values_clamp, clamp, __VA_ARGS__)
#define gw_memory_unclamp(in, ...) GW_PASS(in, gw_values_unclamp, unclamp, __VA_ARGS__)
#define gw_memory_convert(in, ...) GW_PASS(in, gw_half_convert, convert, __VA_ARGS__)
#define gw_memory_weighted_sum(in, ...) GW_PASS(in, gw_half_weighted_sum, weighted_sum, __VA_ARGS__)
#define gw_memory_locate(in, ...) GW_PASS(in, gw_f16_locate, locate, __VA_ARGS__)
#define gw_memory_probe(in, ...) GW_PASS(in, gw_f16_probe, probe, __VA_ARGS__)
#define gw_memory_narrow(in, ...) GW_PASS(in, gw_f16_narrow_carrying, narrow_carrying, __VA_ARGS__)

/* Copies, or converts between halves and f32. */
void gw_memory_assign(gw_memory in, size_t count, gw_floats to, gw_floats from);

/* If any value is infinite, makes sure that some are NaN, which no maximum or minimum hides. */
void gw_memory_spoil(gw_memory in, gw_dtype type, size_t count, void *values);

/* Both set `*found` to 1 if there is a NaN or an infinity. For a GPU it is in pinned memory. */
void gw_memory_inspect(gw_memory in, gw_dtype type, size_t count, const void *values,
                       atomic_int *found);
void gw_memory_inspect_code(gw_memory in, const gw_codec *codec, size_t count, const void *code,
                            atomic_int *found);

/* Sets `*found` to 1 if there is a NaN, or a magnitude above `limit`. */
void gw_memory_inspect_within(gw_memory in, gw_dtype type, size_t count, const void *values,
                              double limit, atomic_int *found);

/* Fails the comm, from any thread, unless `status` is GW_OK. */
void gw_memory_accept(gw_memory in, gw_status status);

/* After such passes: if the comm has failed, tells the peers and returns that failure. */
gw_status gw_memory_outcome(gw_comm *comm);

#endif
