/* The job's machine as plain data. Every rank holds the same model. */
#ifndef GW_TOPOLOGY_TOPOLOGY_H
#define GW_TOPOLOGY_TOPOLOGY_H

#include "topology/rank_info.h"

#include <gradweave/topology.h>

/* Where a rank is in its host. An index is -1 if there is no such thing, or not just one. */
typedef struct gw_place {
    gw_interval span;
    int package, numa_node;
    int gpu, nic;
    double cores; /* that it has to itself */
} gw_place;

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

/* The ranks of one host. */
typedef struct gw_local_ranks {
    const gw_machine *machine;
    gw_place *places; /* of the whole job, by rank */
    int *ranks;       /* this host's part of the ring */
    int count;
} gw_local_ranks;

static inline gw_local_ranks gw_local_ranks_of(const gw_topology *topology, int host)
{
    return (gw_local_ranks){topology->host_info[host].machine, topology->places,
                            topology->ring + topology->host_start[host],
                            gw_host_size(topology, host)};
}

static inline gw_place *gw_local_place(const gw_local_ranks *host, int index)
{
    return &host->places[host->ranks[index]];
}

/* Completes the places of ranks whose spans are known, or with `spreads` makes those up too. */
void gw_host_place(const gw_local_ranks *host, bool spreads);

/* Sorts a host's placed ranks, so that neighbours in the ring are close. */
void gw_host_order(const gw_local_ranks *host);

/* The way of a message between two ranks. */
typedef struct gw_route {
    int from, to;
    int via; /* the relay, or -1 */
    /* Messages of one wave travel side by side. Negative on the way down a tree; 0 for none. */
    int wave;
} gw_route;

/* The places in the ring that `rank` could reach by a relay: its host's, if its GPU has links. */
gw_interval gw_topology_linked_places(const gw_topology *topology, int rank);

/* gw_topology_create(), for options that are already parsed. */
gw_status gw_topology_plan(int ranks, const gw_options *options, gw_topology **topology);

/* What the ranks of a job have told each other. */
typedef struct gw_job_info {
    int ranks;
    int hosts;            /* the option, or 0 */
    gw_rank_info *infos;  /* by rank */
    int kinds;            /* of machine */
    gw_machine *machines; /* one of each kind */
    int *kind_of;         /* by rank */
    bool is_planned;      /* the job is not running, so the infos hold only options */
} gw_job_info;

gw_status gw_topology_assemble(const gw_job_info *job, gw_topology **topology);

#endif
