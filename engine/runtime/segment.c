#include "runtime/segment.h"

#include "base/dtype.h"

gw_segment gw_segment_walk(const gw_plan *plan, gw_buffer buffer, uint64_t step, size_t first,
                           size_t count)
{
    if (buffer.id == 0 || count == 0)
        return (gw_segment){0};

    const gw_program_buffer *declared = &plan->program.buffers.at[buffer.id - 1];
    return (gw_segment){.plan = plan,
                        .type = declared->type,
                        .buffer = declared,
                        .scratch = plan->slots[step % plan->depth].scratch,
                        .first = first,
                        .end = first + count,
                        .tile = gw_count_up_to(declared->starts + 1, declared->tiles, first)};
}

bool gw_segment_next(gw_segment *segment)
{
    gw_segment *s = segment;

    while (s->buffer != NULL && s->tile < s->buffer->tiles && s->buffer->starts[s->tile] < s->end) {
        const size_t *bounds = &s->buffer->starts[s->tile];
        const uint32_t cell = s->buffer->cells[s->tile++];
        if (cell == GW_NO_CELL)
            continue;

        const size_t size = gw_dtype_size(s->type);
        const size_t from = GW_MAX(bounds[0], s->first);
        char *tile = gw_binding_address(&s->plan->program, &s->plan->binding, cell, s->scratch,
                                        s->plan->state);
        s->data = tile + (from - bounds[0]) * size;
        s->count = GW_MIN(bounds[1], s->end) - from;
        s->bytes = s->count * size;
        s->offset = (from - s->first) * size;
        return true;
    }
    return false;
}
