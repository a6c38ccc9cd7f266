/*
 * A rank's region of shared memory: a ring from each rank of its host, and a heap.
 *
 * It is a file without a name, which peers open through /proc. So it takes no room in /dev/shm,
 * and is gone with the last process that maps it, however that ends.
 */
#ifndef GW_TRANSPORT_SHM_REGION_H
#define GW_TRANSPORT_SHM_REGION_H

#include "base/ranges.h"
#include "transport/shm/ring.h"

#include <pthread.h>

enum {
    GW_SHM_MOST_RANKS = 256 /* of a host */
};

/* All that a peer needs to map a region. Zeroed, it stands for none. */
typedef struct gw_region_address {
    uint64_t nonce;
    int32_t pid, descriptor;
} gw_region_address;

/* The start of a region. Only its owner writes this. */
typedef struct gw_region {
    atomic_uint cancellations;
    atomic_bool has_mapped[GW_SHM_MOST_RANKS]; /* the regions of others, by place in the host */
} gw_region;

typedef struct gw_own_region {
    gw_region *region;
    gw_region_address address;
    pthread_mutex_t lock;
    gw_ranges allocated;
    bool is_held; /* another transport may use the heap for ever, so it stays mapped */
} gw_own_region;

/* For a host of so many ranks. False if the system refuses; there is then nothing to destroy. */
bool gw_region_create(int ranks, gw_own_region *own);
void gw_region_destroy(gw_own_region *own);

/* NULL if the region cannot be reached from here. */
gw_region *gw_region_map(gw_region_address address);
void gw_region_unmap(gw_region *region);

/* An end of the ring from the rank at `place` to the region's owner. */
gw_ring_end gw_region_ring(gw_region *region, int ranks, int place);

/* Zeroed memory of the heap, or NULL if there is no room. */
void *gw_region_allocate(gw_own_region *own, size_t bytes);
void gw_region_release(gw_own_region *own, void *memory);

/* Where `data` lies in the region; 0 if it is elsewhere. */
size_t gw_region_offset(const gw_region *region, const void *data);

#endif
