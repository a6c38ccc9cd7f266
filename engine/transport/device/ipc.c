#include "transport/device/ipc.h"

#include "base/hash.h"

#include <stdlib.h>
#include <string.h>

static uint64_t seal_of(const gw_ipc_handle *handle)
{
    return gw_hash(0, handle, sizeof *handle);
}

static bool copy_seal(const gw_allocator *a, void *to, const void *from)
{
    return gw_cuda.copy(a->gpu, a->stream, to, from, GW_SEAL_BYTES) == GW_OK &&
           gw_cuda.finish(a->gpu, a->stream) == GW_OK;
}

/* Loans */

static const gw_loan *find_loan(const gw_ipc *ipc, const void *data)
{
    for (size_t i = 0; i < ipc->loans.count; i++)
        if ((uintptr_t)data - (uintptr_t)ipc->loans.at[i].start < ipc->loans.at[i].bytes)
            return &ipc->loans.at[i];
    return NULL;
}

static const gw_loan *add_loan(gw_ipc *ipc, gw_allocator *allocator, const void *data)
{
    gw_kept block;

    if (!gw_array_reserve(&ipc->loans, 1) || !gw_allocator_lend(allocator, data, &block))
        return NULL;
    gw_loan *loan = &ipc->loans.at[ipc->loans.count];
    *loan = (gw_loan){allocator, block.memory, block.bytes};
    if (gw_cuda.export_memory(allocator->gpu, block.memory, &loan->handle) &&
        copy_seal(allocator, loan->start + loan->bytes, &(uint64_t){seal_of(&loan->handle)}))
        return &ipc->loans.at[ipc->loans.count++];
    gw_allocator_end_loan(allocator, block.memory);
    return NULL;
}

bool gw_ipc_has_lent(const gw_ipc *ipc, const void *data)
{
    return find_loan(ipc, data) != NULL;
}

bool gw_ipc_lend(gw_ipc *ipc, gw_allocator *allocator, const void *data, gw_ipc_address *address)
{
    const gw_loan *loan = find_loan(ipc, data);

    if (loan == NULL && (loan = add_loan(ipc, allocator, data)) == NULL)
        return false;
    *address =
        (gw_ipc_address){loan->handle, (size_t)((const char *)data - loan->start), loan->bytes};
    return true;
}

/* Mappings */

static const gw_mapping *find_mapping(const gw_ipc *ipc, int gpu, const gw_ipc_handle *handle)
{
    for (size_t i = 0; i < ipc->mappings.count; i++)
        if (ipc->mappings.at[i].gpu == gpu &&
            memcmp(&ipc->mappings.at[i].handle, handle, sizeof *handle) == 0)
            return &ipc->mappings.at[i];
    return NULL;
}

/* By way of the GPU's own memory, as a message comes. */
static bool reads_seal(gw_allocator *allocator, const char *start, const gw_ipc_address *address)
{
    void *landing = NULL;
    uint64_t seal = 0;
    const bool has_read =
        gw_allocator_take(allocator, GW_MEMORY_SENDABLE, GW_SEAL_BYTES, &landing) == GW_OK &&
        copy_seal(allocator, landing, start + address->seal) &&
        copy_seal(allocator, &seal, landing);

    gw_allocator_return(allocator, landing);
    return has_read && seal == seal_of(&address->block);
}

static const gw_mapping *add_mapping(gw_ipc *ipc, gw_allocator *allocator,
                                     const gw_ipc_address *address)
{
    const int gpu = allocator->gpu;

    if (!gw_array_reserve(&ipc->mappings, 1))
        return NULL;
    char *start = gw_cuda.map_memory(gpu, &address->block);
    if (start != NULL && !reads_seal(allocator, start, address)) {
        gw_cuda.unmap_memory(gpu, start);
        start = NULL;
    }
    ipc->mappings.at[ipc->mappings.count] = (gw_mapping){address->block, gpu, start};
    return &ipc->mappings.at[ipc->mappings.count++];
}

bool gw_ipc_has_mapped(const gw_ipc *ipc, int gpu, const gw_ipc_address *address)
{
    const gw_mapping *mapping = find_mapping(ipc, gpu, &address->block);
    return mapping != NULL && mapping->start != NULL;
}

void *gw_ipc_map(gw_ipc *ipc, gw_allocator *allocator, const gw_ipc_address *address)
{
    const gw_mapping *mapping = find_mapping(ipc, allocator->gpu, &address->block);

    if (mapping == NULL)
        mapping = add_mapping(ipc, allocator, address);
    return mapping != NULL && mapping->start != NULL ? mapping->start + address->offset : NULL;
}

void gw_ipc_unmap_all(gw_ipc *ipc)
{
    for (size_t i = 0; i < ipc->mappings.count; i++)
        gw_cuda.unmap_memory(ipc->mappings.at[i].gpu, ipc->mappings.at[i].start);
    ipc->mappings.count = 0;
}

void gw_ipc_close(gw_ipc *ipc, bool peers_have_unmapped)
{
    for (size_t i = 0; peers_have_unmapped && i < ipc->loans.count; i++)
        gw_allocator_end_loan(ipc->loans.at[i].allocator, ipc->loans.at[i].start);
    free(ipc->loans.at);
    free(ipc->mappings.at);
}
