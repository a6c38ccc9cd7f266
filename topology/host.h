/* Arranging the ranks of one host. */
#ifndef GW_TOPOLOGY_HOST_H
#define GW_TOPOLOGY_HOST_H

#include "topology/machine.h"

/* Where a rank is in its host. An index is -1 if there is no such thing, or not just one. */
typedef struct gw_place {
    gw_interval span;
    int package, numa_node;
    int gpu, nic;
    double cores; /* that it has to itself */
} gw_place;

typedef struct gw_local_ranks {
    const gw_machine *machine;
    gw_place *places; /* of the whole job, by rank */
    int *ranks;       /* this host's part of the ring */
    int count;
} gw_local_ranks;

static inline gw_place *gw_local_place(const gw_local_ranks *host, int index)
{
    return &host->places[host->ranks[index]];
}

/* Spreads the ranks evenly over the host's cores and GPUs, in order. */
void gw_host_spread(const gw_local_ranks *host);

/* Gives ranks whose spans are known the nearest GPUs, sharing one only if there are too few. */
void gw_host_choose_gpus(const gw_local_ranks *host);

/* Gives each rank the nearest of the fastest NICs. */
void gw_host_choose_nics(const gw_local_ranks *host);

/* Puts placed ranks in ring order. */
void gw_host_order(const gw_local_ranks *host);

#endif
