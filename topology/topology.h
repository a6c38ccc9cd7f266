/* The job's machine as plain data. Every rank holds the same model. */
#ifndef GW_TOPOLOGY_TOPOLOGY_H
#define GW_TOPOLOGY_TOPOLOGY_H

#include "topology/host.h"
#include "topology/rank_info.h"

#include <gradweave/topology.h>

typedef struct gw_host {
    char name[GW_HOST_NAME_SIZE]; /* "" if the `hosts` option or a plan made it up */
    const gw_machine *machine;
    double link_rate;
} gw_host;

struct gw_topology {
    int ranks;
    int hosts;
    /* The ranks host by host, and within a host so that neighbours are close. */
    int *ring;
    /* hosts + 1 places in `ring`: host h has ring[host_start[h]] up to ring[host_start[h + 1]]. */
    int *host_start;
    int *host_of;    /* by rank */
    int *ring_index; /* by rank: its place in `ring` */

    double link_rate; /* bytes a second, each way, of the slowest host's link to the others */
    double cores;     /* that the worst placed rank has to itself; below 1 if ranks share one */

    gw_place *places;     /* by rank */
    gw_host *host_info;   /* by host */
    gw_machine *machines; /* one of each kind */
    int kinds;
};

static inline int gw_host_size(const gw_topology *topology, int host)
{
    return topology->host_start[host + 1] - topology->host_start[host];
}

static inline gw_local_ranks gw_local_ranks_of(const gw_topology *topology, int host)
{
    const int *start = &topology->host_start[host];
    return (gw_local_ranks){topology->host_info[host].machine, topology->places,
                            topology->ring + start[0], start[1] - start[0]};
}

/* The way of a message between two ranks. */
typedef struct gw_route {
    int from, to;
    int via;   /* the relay, or -1 */
    bool down; /* it leads away from the root of a tree */
} gw_route;

/* The places in the ring that `rank` could reach by a relay: its host's, if its GPU has links. */
gw_interval gw_topology_linked_places(const gw_topology *topology, int rank);

/* gw_topology_create(), for options that are already parsed. */
gw_status gw_topology_plan(int ranks, const gw_options *options, gw_topology **topology);

/* What the ranks of a running job have told each other. */
typedef struct gw_job_info {
    int ranks;
    int hosts;            /* the option, or 0 */
    gw_rank_info *infos;  /* by rank */
    int kinds;            /* of machine */
    gw_machine *machines; /* one of each kind */
    int *kind_of;         /* by rank */
} gw_job_info;

gw_status gw_topology_assemble(const gw_job_info *job, gw_topology **topology);

#endif
