/* Where one rank runs: plain data, which the ranks gather from each other. */
#ifndef GW_TOPOLOGY_SITE_H
#define GW_TOPOLOGY_SITE_H

#include <gradweave/core.h>

enum {
    GW_CPU_WORDS = 32
};

typedef struct gw_site {
    uint64_t machine;            /* equal for ranks that share processors, even across containers */
    uint64_t cpus[GW_CPU_WORDS]; /* the inherited CPU mask */
    int32_t cores;               /* in that mask */
    int32_t launched_here;       /* ranks of the whole job on this host, if the launcher says */
} gw_site;

/* The calling thread's site. */
gw_status gw_site_detect(gw_site *site);

/* The cores of the rank's mask, divided among the ranks that share it; at least 1. */
int gw_site_share(const gw_site *sites, int ranks, int rank);

#endif
