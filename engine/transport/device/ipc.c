#include "transport/device/ipc.h"

#include <stdlib.h>
#include <string.h>

static bool add_loan(gw_ipc *ipc, gw_allocator *allocator, const void *data)
{
    gw_kept block;

    if (!gw_array_reserve(&ipc->loans, 1) || !gw_allocator_lend(allocator, data, &block))
        return false;
    gw_loan *loan = &ipc->loans.at[ipc->loans.count];
    *loan = (gw_loan){allocator, block.memory, block.bytes};
    const bool exported = gw_cuda.export_memory(allocator->gpu, block.memory, &loan->handle);
    if (!exported)
        gw_allocator_end_loan(allocator, block.memory);
    ipc->loans.count += exported;
    return exported;
}

bool gw_ipc_lend(gw_ipc *ipc, gw_allocator *allocator, const void *data, gw_ipc_address *address)
{
    size_t i = 0;

    while (i < ipc->loans.count &&
           (uintptr_t)data - (uintptr_t)ipc->loans.at[i].start >= ipc->loans.at[i].bytes)
        i++;
    if (i == ipc->loans.count && !add_loan(ipc, allocator, data))
        return false;
    const gw_loan *loan = &ipc->loans.at[i];
    *address = (gw_ipc_address){loan->handle, (size_t)((const char *)data - loan->start)};
    return true;
}

void *gw_ipc_map(gw_ipc *ipc, int gpu, const gw_ipc_address *address)
{
    const gw_ipc_handle *handle = &address->block;
    size_t i = 0;

    while (i < ipc->mappings.count &&
           (ipc->mappings.at[i].gpu != gpu ||
            memcmp(&ipc->mappings.at[i].handle, handle, sizeof *handle) != 0))
        i++;
    if (i == ipc->mappings.count &&
        !gw_array_push(&ipc->mappings, (gw_mapping){*handle, gpu, gw_cuda.map_memory(gpu, handle)}))
        return NULL;
    char *start = ipc->mappings.at[i].start;
    return start != NULL ? start + address->offset : NULL;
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
