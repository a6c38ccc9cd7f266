#include "graphs/binding.h"

#include "base/dtype.h"

#include <stdlib.h>

gw_status gw_binding_make(const gw_program *program, gw_binding *binding)
{
    *binding = (gw_binding){
        .addresses = gw_zeroed(program->buffers.count, sizeof *binding->addresses),
        .stale = true,
        .merged = gw_zeroed(program->cells.count, sizeof *binding->merged),
        .holds = gw_zeroed(program->uses.count, sizeof *binding->holds),
        .counts = gw_zeroed(program->jobs.count, sizeof *binding->counts),
        .places = gw_zeroed(program->uses.count, sizeof *binding->places),
        .seen = gw_zeroed(program->cells.count, sizeof *binding->seen),
    };
    if (binding->addresses == NULL || binding->merged == NULL || binding->holds == NULL ||
        binding->counts == NULL || binding->places == NULL || binding->seen == NULL)
        return gw_fail_memory("a plan's bindings");
    return GW_OK;
}

void gw_binding_free(gw_binding *binding)
{
    free(binding->addresses);
    free(binding->merged);
    free(binding->holds);
    free(binding->counts);
    free(binding->places);
    free(binding->seen);
    *binding = (gw_binding){0};
}

gw_status gw_binding_set(const gw_program *program, gw_binding *binding, gw_buffer buffer,
                         void *address)
{
    if (buffer.id < 1 || (size_t)buffer.id > program->buffers.count)
        return gw_fail(GW_ERR_ARGUMENT, "the buffer was not declared in this plan's graph");
    const gw_program_buffer *declared = &program->buffers.at[buffer.id - 1];
    if (declared->storage != GW_CALLER)
        return gw_fail(GW_ERR_ARGUMENT, "\"%s\" is not a GW_CALLER buffer", declared->name);

    binding->stale |= binding->addresses[buffer.id - 1] != address;
    binding->addresses[buffer.id - 1] = address;
    return GW_OK;
}

static gw_status check_address(const gw_program_buffer *buffer, const void *address)
{
    if (address == NULL)
        return gw_fail(GW_ERR_ARGUMENT, "buffer \"%s\" is NULL or was never bound", buffer->name);
    if ((uintptr_t)address % gw_dtype_size(buffer->type) != 0)
        return gw_fail(GW_ERR_ARGUMENT, "buffer \"%s\" is not aligned for %s", buffer->name,
                       gw_dtype_name(buffer->type));
    return GW_OK;
}

/* Merges the cells of buffer `second` into those of the earlier `first`, if the two are one. */
static gw_status merge(const gw_program *program, gw_binding *binding, size_t first, size_t second)
{
    const gw_program_buffer *a = &program->buffers.at[first];
    const gw_program_buffer *b = &program->buffers.at[second];
    const uintptr_t at_a = (uintptr_t)binding->addresses[first];
    const uintptr_t at_b = (uintptr_t)binding->addresses[second];

    if (at_a + a->bytes <= at_b || at_b + b->bytes <= at_a || !(a->written || b->written))
        return GW_OK;
    if (at_a != at_b || a->tiling != b->tiling)
        return gw_fail(GW_ERR_ARGUMENT, "buffers \"%s\" and \"%s\" overlap without being the same",
                       a->name, b->name);
    for (int tile = 0; tile < a->tiles; tile++) {
        if (a->cells[tile] == GW_NO_CELL || b->cells[tile] == GW_NO_CELL)
            continue;
        /* Both point at the cell of the earliest buffer that has been merged with either. */
        uint32_t *to_a = &binding->merged[a->cells[tile]];
        uint32_t *to_b = &binding->merged[b->cells[tile]];
        if (program->cells.at[*to_a].buffer < program->cells.at[*to_b].buffer)
            *to_b = *to_a;
        else
            *to_a = *to_b;
    }
    return GW_OK;
}

static void list_holds(const gw_program *program, gw_binding *binding, size_t index)
{
    const gw_job *job = &program->jobs.at[index];
    gw_hold *holds = &binding->holds[job->first];
    uint32_t count = 0;

    for (size_t u = job->first; u < job->first + job->count; u++) {
        const uint32_t cell = binding->merged[program->uses.at[u].cell];
        uint32_t place = binding->seen[cell];
        if (place >= count || holds[place].cell != cell) {
            place = binding->seen[cell] = count++;
            holds[place] = (gw_hold){cell, program->uses.at[u].access};
        }
        holds[place].access |= program->uses.at[u].access;
        binding->places[u] = place;
    }
    binding->counts[index] = count;
}

static bool needs_address(const gw_program_buffer *buffer)
{
    return buffer->storage == GW_CALLER && buffer->touched;
}

gw_status gw_binding_resolve(const gw_program *program, gw_binding *binding)
{
    for (size_t cell = 0; cell < program->cells.count; cell++)
        binding->merged[cell] = (uint32_t)cell;

    for (size_t second = 0; second < program->buffers.count; second++) {
        if (!needs_address(&program->buffers.at[second]))
            continue;
        gw_status status = check_address(&program->buffers.at[second], binding->addresses[second]);
        for (size_t first = 0; status == GW_OK && first < second; first++)
            if (needs_address(&program->buffers.at[first]))
                status = merge(program, binding, first, second);
        if (status != GW_OK)
            return status;
    }

    for (size_t job = 0; job < program->jobs.count; job++)
        list_holds(program, binding, job);
    binding->stale = false;
    return GW_OK;
}

void *gw_binding_address(const gw_program *program, const gw_binding *binding, uint32_t cell,
                         void *scratch, void *state)
{
    /* Even an empty tile needs an address that can be read. */
    static max_align_t nothing;
    const gw_cell *its = &program->cells.at[cell];

    if (its->bytes == 0)
        return &nothing;
    if (its->storage == GW_CALLER)
        return (char *)binding->addresses[its->buffer - 1] + its->offset;
    return (char *)(its->storage == GW_STATE ? state : scratch) + its->offset;
}
