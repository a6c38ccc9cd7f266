/*
 * Passes over values, wherever they are. On the host each is done at once. On a GPU it is queued,
 * and an error fails the team.
 */
#ifndef GW_RUNTIME_MEMORY_H
#define GW_RUNTIME_MEMORY_H

#include "runtime/plan.h"

/* Zeroed, it is the host's. */
typedef struct gw_memory {
    gw_team *team;
    gw_device *device;
    gw_stream stream;
    double timeout; /* of a wait for the stream */
} gw_memory;

/* That of a plan's state and scratch, in the order of its kernels. */
gw_memory gw_plan_memory(const gw_plan *plan);

void gw_memory_copy(gw_memory in, void *to, const void *from, size_t bytes);

/* Waits for what has been queued. */
void gw_memory_finish(gw_memory in);

/* For a GPU: waits likewise, and then copies unless the team has failed. Either side may be
 * anywhere. */
void gw_memory_copy_now(gw_memory in, void *to, const void *from, size_t bytes);

/* As gw_values_*(). */
void gw_memory_fill(gw_memory in, gw_dtype type, size_t count, void *values, double value);
void gw_memory_scale(gw_memory in, gw_dtype type, size_t count, void *values, double factor);
void gw_memory_add(gw_memory in, gw_dtype type, size_t count, void *values, const void *addends);

/* To f16 or bf16, where a finite value stays finite. May change `values`. */
void gw_memory_narrow(gw_memory in, gw_dtype type, size_t count, void *halves, float *values);

/* If any value is infinite, makes sure that some are NaN, which no maximum or minimum hides. */
void gw_memory_spoil(gw_memory in, gw_dtype type, size_t count, void *values);

/* Both set `*found` to 1 if there is a NaN or an infinity. For a GPU it is in pinned memory. */
void gw_memory_inspect(gw_memory in, gw_dtype type, size_t count, const void *values,
                       atomic_int *found);
void gw_memory_inspect_code(gw_memory in, const gw_codec *codec, size_t count, const void *code,
                            atomic_int *found);

/* Fails the team, from any thread, unless `status` is GW_OK. */
void gw_memory_accept(gw_memory in, gw_status status);

#endif
