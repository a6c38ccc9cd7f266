#include "runtime/segment.h"

#include "base/dtype.h"
#include "codelets/reduce/values.h"

gw_segment gw_segment_in_plan(const gw_plan *plan, gw_buffer buffer, uint64_t step, size_t first,
                              size_t count)
{
    const gw_program_buffer *b = &plan->program.buffers.at[buffer.id - 1];
    void *base = b->storage == GW_CALLER ? plan->binding.addresses[buffer.id - 1]
                                         : gw_slot_scratch(&plan->slots[step % plan->depth]);

    return gw_segment_make(gw_idle_memory(plan->comm, plan->device), base,
                           (gw_tiling){b->type, b->tiles, b->starts, b->offsets}, first, count);
}

static bool advance(gw_segment *s, size_t most_bytes)
{
    const gw_tiling *t = &s->tiling;
    const size_t size = gw_dtype_size(s->type);

    while (s->next < s->end) {
        const size_t from = s->next;
        size_t offset = from * size;

        s->next = s->end;
        if (t->starts != NULL) {
            const size_t tile = gw_count_up_to(t->starts + 1, t->tiles, from);
            s->next = GW_MIN(t->starts[tile + 1], s->end);
            if (t->offsets[tile] == GW_NO_OFFSET)
                continue;
            offset = t->offsets[tile] + (from - t->starts[tile]) * size;
        }
        s->data = s->home = s->base + offset;
        s->count = GW_MIN(s->next - from, most_bytes / size);
        s->bytes = s->count * size;
        s->offset = (from - s->first) * size;
        s->next = from + s->count;
        return true;
    }
    return false;
}

bool gw_segment_next(gw_segment *segment)
{
    return advance(segment, SIZE_MAX);
}

void gw_segment_scale_state(gw_segment walk, double factor)
{
    while (gw_segment_next(&walk)) {
        gw_memory_scale(walk.in, walk.type, walk.count, walk.data, factor);
        if (factor > 1)
            gw_memory_unclamp(walk.in, walk.type, walk.count, walk.data, walk.data,
                              gw_values_largest(walk.type));
    }
}

bool gw_segment_fetch(gw_segment *segment, gw_bounce_buffer *bounce)
{
    if (segment->in.device == NULL)
        return gw_segment_next(segment);
    if (!advance(segment, sizeof *bounce))
        return false;
    segment->data = bounce;
    gw_memory_copy_now(segment->in, bounce, segment->home, segment->bytes);
    return !segment->in.comm->failed;
}

void gw_segment_store(const gw_segment *segment)
{
    if (segment->data != segment->home)
        gw_memory_copy_now(segment->in, segment->home, segment->data, segment->bytes);
}

void gw_segment_write(gw_segment walk, const void *values)
{
    while (gw_segment_next(&walk))
        if (values != NULL)
            gw_memory_copy_now(walk.in, walk.data, (const char *)values + walk.offset, walk.bytes);
        else
            gw_memory_fill(walk.in, walk.type, walk.count, walk.data, 0);
    gw_memory_finish(walk.in);
}

bool gw_segment_within(gw_segment walk, double limit)
{
    gw_bounce_buffer bounce;

    while (gw_segment_fetch(&walk, &bounce))
        if (!gw_values_within(walk.type, walk.count, walk.data, limit))
            return false;
    return true;
}
