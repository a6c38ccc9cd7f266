/* Arranging the ranks of one host. */
#ifndef GW_TOPOLOGY_HOST_H
#define GW_TOPOLOGY_HOST_H

#include "topology/topology.h"

typedef struct gw_residents {
    const gw_machine *machine;
    gw_place *places; /* of the whole job, by rank */
    int *ranks;       /* this host's part of the ring */
    int count;
} gw_residents;

static inline gw_residents gw_residents_of(const gw_topology *topology, int host)
{
    const int *start = &topology->host_start[host];
    return (gw_residents){topology->host_info[host].machine, topology->places,
                          topology->ring + start[0], start[1] - start[0]};
}

static inline gw_place *gw_resident(const gw_residents *host, int index)
{
    return &host->places[host->ranks[index]];
}

/* Spreads the ranks evenly over the host's cores and GPUs, in order. */
void gw_host_spread(const gw_residents *host);

/* Gives ranks whose spans are known the nearest GPUs, sharing one only if there are too few. */
void gw_host_choose_gpus(const gw_residents *host);

/* Gives each rank the nearest of the fastest NICs. */
void gw_host_choose_nics(const gw_residents *host);

/* Puts placed ranks in ring order. */
void gw_host_order(const gw_residents *host);

#endif
