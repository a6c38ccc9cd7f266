#include "graphs/compile/binding.h"

#include "base/dtype.h"

#include <stdlib.h>

gw_status gw_binding_make(const gw_program *program, gw_binding *binding)
{
    *binding = (gw_binding){
        .addresses = gw_zeroed(program->buffers.count, sizeof *binding->addresses),
        .stale = true,
        .merged = gw_zeroed(program->cells.count, sizeof *binding->merged),
        .accesses = gw_zeroed(program->uses.count, sizeof *binding->accesses),
        .counts = gw_zeroed(program->jobs.count, sizeof *binding->counts),
        .seen = gw_zeroed(program->cells.count, sizeof *binding->seen),
        .extents = gw_zeroed(program->cells.count, sizeof *binding->extents),
        .histories = gw_zeroed(program->cells.count, sizeof *binding->histories),
    };
    if (binding->addresses == NULL || binding->merged == NULL || binding->accesses == NULL ||
        binding->counts == NULL || binding->seen == NULL || binding->extents == NULL ||
        binding->histories == NULL)
        return gw_fail_memory("a plan's bindings");
    return GW_OK;
}

void gw_binding_free(gw_binding *binding)
{
    free(binding->addresses);
    free(binding->merged);
    free(binding->accesses);
    free(binding->counts);
    free(binding->seen);
    free(binding->extents);
    free(binding->histories);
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

static int by_address(const void *a, const void *b)
{
    const gw_extent *x = a;
    const gw_extent *y = b;
    if (x->start != y->start)
        return x->start < y->start ? -1 : 1;
    if (x->end != y->end)
        return x->end < y->end ? -1 : 1;
    return x->cell < y->cell ? -1 : 1;
}

static const gw_program_buffer *buffer_of(const gw_program *program, const gw_extent *extent)
{
    return &program->buffers.at[program->cells.at[extent->cell].buffer - 1];
}

/* Merges the caller's cells that coincide. Other overlaps are allowed only between readers. */
static gw_status merge(const gw_program *program, gw_binding *binding, size_t count)
{
    const gw_extent *furthest = NULL;
    const gw_extent *furthest_written = NULL;
    const gw_extent *end = binding->extents + count;

    qsort(binding->extents, count, sizeof *binding->extents, by_address);
    for (const gw_extent *extent = binding->extents, *next; extent < end; extent = next) {
        bool written = false;
        for (next = extent; next < end && next->start == extent->start && next->end == extent->end;
             next++) {
            binding->merged[next->cell] = extent->cell;
            written |= buffer_of(program, next)->written;
        }
        const gw_extent *other = written ? furthest : furthest_written;
        if (other != NULL && extent->start < other->end)
            return gw_fail(GW_ERR_ARGUMENT,
                           "buffers \"%s\" and \"%s\" overlap without being the same",
                           buffer_of(program, other)->name, buffer_of(program, extent)->name);
        if (furthest == NULL || extent->end > furthest->end)
            furthest = extent;
        if (written)
            furthest_written = extent;
    }
    return GW_OK;
}

static void list_accesses(const gw_program *program, gw_binding *binding, size_t index)
{
    const gw_job *job = &program->jobs.at[index];
    gw_cell_access *accesses = &binding->accesses[job->first];
    uint32_t count = 0;

    for (size_t u = job->first; u < job->first + job->count; u++) {
        const uint32_t cell = binding->merged[program->uses.at[u].cell];
        uint32_t place = binding->seen[cell];
        if (place >= count || accesses[place].cell != cell) {
            place = binding->seen[cell] = count++;
            accesses[place] = (gw_cell_access){cell, program->uses.at[u].access};
        }
        accesses[place].access |= program->uses.at[u].access;
    }
    binding->counts[index] = count;
    for (gw_cell_access *a = accesses; a < accesses + count; a++) {
        gw_cell_history *past = &binding->histories[a->cell];
        a->after = a->access == GW_READ ? past->to_last_write : past->accesses;
        past->accesses++;
        if (a->access != GW_READ)
            past->to_last_write = past->accesses;
    }
}

gw_status gw_binding_resolve(const gw_program *program, gw_binding *binding)
{
    gw_status status = GW_OK;
    size_t extents = 0;

    for (uint32_t i = 0; status == GW_OK && i < program->cells.count; i++) {
        const gw_cell *cell = &program->cells.at[i];
        binding->merged[i] = i;
        binding->histories[i] = (gw_cell_history){0};
        if (cell->storage != GW_CALLER || cell->bytes == 0)
            continue;
        const void *address = binding->addresses[cell->buffer - 1];
        const uintptr_t start = (uintptr_t)address + cell->offset;
        status = check_address(&program->buffers.at[cell->buffer - 1], address);
        binding->extents[extents++] = (gw_extent){start, start + cell->bytes, i};
    }
    if (status == GW_OK)
        status = merge(program, binding, extents);
    if (status != GW_OK)
        return status;

    for (size_t job = 0; job < program->jobs.count; job++)
        list_accesses(program, binding, job);
    binding->stale = false;
    return GW_OK;
}

void *gw_binding_address(const gw_program *program, const gw_binding *binding, uint32_t cell,
                         char *const arenas[GW_STORAGES])
{
    /* Even an empty tile needs an address that can be read. */
    static max_align_t nothing;
    const gw_cell *its = &program->cells.at[cell];

    if (its->bytes == 0)
        return &nothing;
    if (its->storage == GW_CALLER)
        return (char *)binding->addresses[its->buffer - 1] + its->offset;
    return arenas[its->storage] + its->offset;
}

static uint32_t root_of(const uint32_t *first, uint32_t cell)
{
    while (first[cell] != cell)
        cell = first[cell];
    return cell;
}

gw_status gw_aliases_add(gw_aliases *aliases, const gw_program *program, const uint32_t *merged,
                         bool *grown)
{
    if (aliases->first == NULL &&
        (aliases->first = gw_zeroed(program->cells.count, sizeof *aliases->first)) == NULL)
        return gw_fail_memory("a plan's bindings");
    uint32_t *first = aliases->first;

    for (; aliases->count < program->cells.count; aliases->count++)
        first[aliases->count] = (uint32_t)aliases->count;
    for (uint32_t cell = 0; cell < aliases->count; cell++) {
        if (program->cells.at[cell].storage != GW_CALLER)
            continue;
        const uint32_t a = root_of(first, cell);
        const uint32_t b = root_of(first, merged[cell]);
        first[GW_MAX(a, b)] = GW_MIN(a, b);
        *grown |= a != b;
    }
    for (size_t cell = 0; cell < aliases->count; cell++)
        first[cell] = first[first[cell]];
    return GW_OK;
}
