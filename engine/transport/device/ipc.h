/*
 * The GPU memory that a rank lends to its neighbours, and theirs that it has mapped.
 *
 * Mapping is slow, so mappings stay, and CUDA forbids freeing memory that a peer has mapped. So
 * only the blocks that an allocator keeps are lent, never the application's.
 *
 * Behind an IOMMU or with PCIe's ACS on, CUDA may grant peer access and then copy junk. So the
 * lender writes a seal after each block, and a mapping counts only if the seal comes through it.
 */
#ifndef GW_TRANSPORT_DEVICE_IPC_H
#define GW_TRANSPORT_DEVICE_IPC_H

#include "cuda/allocator.h"

typedef struct gw_ipc_address {
    gw_ipc_handle block;
    size_t offset, seal; /* in the block */
} gw_ipc_address;

typedef struct gw_loan {
    gw_allocator *allocator;
    char *start;
    size_t bytes;
    gw_ipc_handle handle;
} gw_loan;

typedef struct gw_mapping {
    gw_ipc_handle handle;
    int gpu;
    char *start; /* NULL if it is of no use */
} gw_mapping;

/* Zeroed, it is empty. */
typedef struct gw_ipc {
    GW_ARRAY(gw_loan) loans;
    GW_ARRAY(gw_mapping) mappings;
} gw_ipc;

/* False if `data` cannot be lent. */
bool gw_ipc_lend(gw_ipc *ipc, gw_allocator *allocator, const void *data, gw_ipc_address *address);

/* Where the allocator's GPU reaches a peer's memory; NULL if it cannot. */
void *gw_ipc_map(gw_ipc *ipc, gw_allocator *allocator, const gw_ipc_address *address);

/* Whether those two would succeed without a call of CUDA, which may wait for the whole GPU. */
bool gw_ipc_has_lent(const gw_ipc *ipc, const void *data);
bool gw_ipc_has_mapped(const gw_ipc *ipc, int gpu, const gw_ipc_address *address);

/* With no copy under way. It may wait for the whole GPU. */
void gw_ipc_unmap_all(gw_ipc *ipc);

/* Unless all peers have unmapped, what was lent is never freed. */
void gw_ipc_close(gw_ipc *ipc, bool peers_have_unmapped);

#endif
