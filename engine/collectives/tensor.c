#include "collectives/tensor.h"

#include "base/float_mode.h"

#include <stdlib.h>

/* Codec states */

static void free_tiling(gw_tiling tiling)
{
    free(tiling.starts);
    free(tiling.offsets);
}

/* A program that has been made no longer needs these arrays of its GW_STATE buffers. */
static void take_tiling(gw_plan *plan, gw_buffer buffer, gw_tiling *tiling)
{
    if (buffer.id == 0)
        return;
    gw_program_buffer *b = &plan->program.buffers.at[buffer.id - 1];

    free_tiling(*tiling);
    *tiling = (gw_tiling){b->type, b->tiles, b->starts, b->offsets};
    b->starts = b->offsets = NULL;
}

void gw_codec_state_lay_out(gw_codec_state *state, gw_plan *plan,
                            const gw_collective_buffers *buffers)
{
    for (gw_state_kind kind = 0; kind < GW_STATE_KINDS; kind++) {
        take_tiling(plan, buffers->state[kind], &state->kinds[kind]);
        take_tiling(plan, buffers->backups[kind], &state->backups[kind]);
    }
    for (size_t i = 0; i < GW_LENGTH(state->squares); i++)
        take_tiling(plan, buffers->squares[i], &state->squares[i]);
    state->contributors = buffers->contributors;
    state->scattered = buffers->scattered;
}

void gw_codec_state_free(gw_codec_state *state)
{
    for (gw_state_kind kind = 0; kind < GW_STATE_KINDS; kind++) {
        free_tiling(state->kinds[kind]);
        free_tiling(state->backups[kind]);
    }
    for (size_t i = 0; i < GW_LENGTH(state->squares); i++)
        free_tiling(state->squares[i]);
    gw_arena_free(state->comm, state->base.memory);
}

static gw_segment walk(const gw_codec_state *state, gw_tiling tiling, size_t first, size_t count)
{
    const gw_arena *memory = &state->base.memory;

    if (tiling.starts == NULL)
        return (gw_segment){0};
    return gw_segment_make(gw_idle_memory(state->comm, memory->device), memory->data, tiling, first,
                           count);
}

void gw_codec_state_undo(gw_codec_state *state, gw_memory in)
{
    for (gw_state_kind kind = 0; kind < GW_STATE_KINDS; kind++) {
        const gw_tiling backup = state->backups[kind];
        const size_t count = backup.starts != NULL ? backup.starts[backup.tiles] : 0;
        gw_segment to = walk(state, state->kinds[kind], 0, count);

        for (gw_segment from = walk(state, backup, 0, count);
             gw_segment_next(&from) && gw_segment_next(&to);)
            gw_memory_copy(in, to.data, from.data, to.bytes);
    }
    state->base.steps--;
}

/* Tensors */

void gw_tensor_free(gw_tensor *tensor)
{
    free(tensor->name);
    free(tensor->layout);
    free(tensor->rare_carry);
}

gw_segment gw_tensor_walk(const gw_tensor *tensor, gw_state_kind kind)
{
    if (kind == GW_CARRY && tensor->rare_carry != NULL)
        return gw_segment_make((gw_memory){0}, tensor->rare_carry,
                               (gw_tiling){gw_dtype_working(tensor->type)}, 0, tensor->count);
    return walk(tensor->state, tensor->state->kinds[kind], tensor->first, tensor->count);
}

static void add_to(char *values, const gw_tensor *tensor, gw_state_kind kind, double factor)
{
    gw_bounce_buffer bounce;

    for (gw_segment s = gw_tensor_walk(tensor, kind); gw_segment_fetch(&s, &bounce);)
        gw_values_add(s.type, s.count, values + s.offset, s.data, factor);
}

void gw_tensor_get_residual(const gw_tensor *tensor, void *values)
{
    gw_values_fill(gw_dtype_working(tensor->type), tensor->count, values, 0);
    add_to(values, tensor, GW_TOTAL_RESIDUAL, 1);
    add_to(values, tensor, GW_VALUE_RESIDUAL, 1 / gw_tensor_divisor(tensor));
    if (tensor->state->scattered || tensor->state->comm->rank == 0)
        add_to(values, tensor, GW_CARRY, 1);
}

void gw_tensor_set_residual(const gw_tensor *tensor, const void *values)
{
    const bool in_total = gw_tensor_keeps(tensor, GW_TOTAL_RESIDUAL);
    const double share = gw_tensor_divisor(tensor) / GW_MAX(tensor->state->contributors, 1);
    gw_bounce_buffer bounce;

    gw_segment_write(gw_tensor_walk(tensor, GW_TOTAL_RESIDUAL), values);
    gw_segment_write(gw_tensor_walk(tensor, GW_VALUE_RESIDUAL), NULL);
    for (gw_segment s = gw_tensor_walk(tensor, GW_VALUE_RESIDUAL);
         values != NULL && !in_total && gw_segment_fetch(&s, &bounce); gw_segment_store(&s))
        gw_values_add(s.type, s.count, s.data, (const char *)values + s.offset, share);
}

static void drop_paid_carry(gw_tensor *tensor)
{
    if (tensor->rare_carry != NULL && gw_segment_within(gw_tensor_walk(tensor, GW_CARRY), 0)) {
        free(tensor->rare_carry);
        tensor->rare_carry = NULL;
    }
}

void gw_tensor_set_carry(gw_tensor *tensor, void *values)
{
    if (gw_tensor_keeps(tensor, GW_CARRY)) {
        gw_segment_write(gw_tensor_walk(tensor, GW_CARRY), values);
        free(values);
    } else {
        free(tensor->rare_carry);
        tensor->rare_carry = values;
        drop_paid_carry(tensor);
    }
}

void gw_tensor_pay_carry(gw_tensor *tensor, gw_segment result)
{
    const fenv_t callers = gw_float_mode_enter();
    gw_bounce_buffer bounces[2];

    for (gw_segment c = gw_tensor_walk(tensor, GW_CARRY); gw_segment_fetch(&c, &bounces[0]);) {
        const size_t size = gw_dtype_size(c.type);
        if (gw_values_zero(c.type, c.count, c.data))
            continue;
        for (gw_segment r = gw_segment_make(result.in, result.base, result.tiling,
                                            result.first + c.offset / size, c.count);
             gw_segment_fetch(&r, &bounces[1]); gw_segment_store(&r))
            gw_values_add_carry(r.type, r.count, r.data,
                                (char *)c.data + r.offset / gw_dtype_size(r.type) * size,
                                gw_values_largest(tensor->type));
        gw_segment_store(&c);
    }
    drop_paid_carry(tensor);
    gw_float_mode_leave(&callers);
}

void gw_tensor_scale(const gw_tensor *tensor, double factor)
{
    for (gw_state_kind kind = 0; kind < GW_STATE_KINDS; kind++)
        if (kind != GW_CODING_ERROR)
            gw_segment_scale_state(gw_tensor_walk(tensor, kind), factor);
}

void gw_tensor_add_squares(const gw_tensor *tensor, gw_squares *sums)
{
    const size_t count = sizeof *sums / sizeof(double);
    gw_bounce_buffer bounce;

    for (int is_total = 0; is_total <= 1; is_total++) {
        const gw_tiling squares = tensor->state->squares[is_total];
        const double divisor = is_total ? 1 : gw_tensor_divisor(tensor);

        for (size_t tile = 0; tile < squares.tiles; tile++) {
            const size_t first = gw_squares_place(tile, tensor->number) * count;
            gw_segment s = walk(tensor->state, squares, first, count);
            if (first >= squares.starts[tile] && first < squares.starts[tile + 1] &&
                gw_segment_fetch(&s, &bounce))
                gw_values_add(GW_F64, count, sums, s.data, 1 / (divisor * divisor));
        }
    }
}
