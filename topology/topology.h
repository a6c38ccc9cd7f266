/* The job's machine as plain data. Every rank holds the same model. */
#ifndef GW_TOPOLOGY_TOPOLOGY_H
#define GW_TOPOLOGY_TOPOLOGY_H

#include <gradweave/core.h>

typedef struct gw_topology {
    int ranks;
    int hosts;
    /* The ranks host by host, and within a host so that neighbours are close. */
    int *ring;
    /* hosts + 1 places in `ring`: host h has ring[host_start[h]] up to ring[host_start[h + 1]]. */
    int *host_start;
    int *host_of; /* by rank */

    double link_rate; /* bytes a second, each way, of the slowest host's link to the others */
    double cores;     /* that the worst placed rank has to itself; below 1 if ranks share one */
} gw_topology;

#endif
