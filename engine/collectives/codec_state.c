#include "collectives/codec_state.h"

#include "base/dtype.h"
#include "codelets/reduce/values.h"
#include "runtime/memory.h"
#include "runtime/segment.h"

#include <string.h>

gw_codec_state gw_codec_state_make(const gw_plan *plan, const gw_collective_buffers *buffers,
                                   gw_reduction op, gw_dtype type, size_t first, size_t count)
{
    return (gw_codec_state){.plan = plan,
                            .value = buffers->value_residual,
                            .total = buffers->total_residual,
                            .momentum = buffers->momentum,
                            .carry = buffers->carry,
                            .contributors = buffers->contributors,
                            .type = gw_dtype_working(type),
                            .first = first,
                            .count = count,
                            .divisor = op == GW_REDUCE_MEAN ? plan->comm->size : 1};
}

static gw_segment walk(const gw_codec_state *state, gw_buffer part)
{
    return gw_segment_walk(state->plan, part, 0, state->first, state->count);
}

void gw_codec_state_share(const gw_codec_state *state, void *values)
{
    gw_values_fill(state->type, state->count, values, 0);
    for (gw_segment s = walk(state, state->total); gw_segment_next(&s);)
        memcpy((char *)values + s.offset, s.data, s.bytes);
    for (gw_segment s = walk(state, state->value); gw_segment_next(&s);)
        gw_values_add(s.type, s.count, (char *)values + s.offset, s.data, 1 / state->divisor);
    for (gw_segment s = walk(state, state->carry);
         state->plan->comm->rank == 0 && gw_segment_next(&s);)
        gw_values_add(s.type, s.count, (char *)values + s.offset, s.data, 1);
}

static void store(const gw_codec_state *state, gw_buffer part, const char *values, double factor)
{
    for (gw_segment s = walk(state, part); gw_segment_next(&s);) {
        gw_values_fill(s.type, s.count, s.data, 0);
        if (values != NULL)
            gw_values_add(s.type, s.count, s.data, values + s.offset, factor);
    }
}

void gw_codec_state_set(const gw_codec_state *state, const void *values)
{
    store(state, state->total, values, 1);
    store(state, state->value, state->total.id == 0 ? values : NULL,
          state->divisor / GW_MAX(state->contributors, 1));
    store(state, state->carry, state->value.id == 0 ? values : NULL, 1);
}

void gw_codec_state_scale(const gw_codec_state *state, double factor)
{
    const gw_buffer parts[] = {state->value, state->total, state->momentum, state->carry};
    const gw_memory in = gw_plan_memory(state->plan);

    for (size_t i = 0; i < GW_LENGTH(parts); i++) {
        for (gw_segment s = walk(state, parts[i]); gw_segment_next(&s);) {
            gw_memory_scale(in, s.type, s.count, s.data, factor);
            /* This saturates an infinity, which would spoil every later step. */
            if (factor > 1)
                gw_memory_unclamp(in, s.type, s.count, s.data, s.data, gw_values_largest(s.type));
        }
    }
}
