/* Where one rank runs: plain data, which the ranks gather from each other. */
#ifndef GW_TOPOLOGY_RANK_INFO_H
#define GW_TOPOLOGY_RANK_INFO_H

#include "base/options.h"
#include "topology/machine.h"

enum {
    GW_MAX_CPUS = 2048,
    GW_HOST_NAME_SIZE = 72 /* Linux allows 64 characters */
};

typedef struct gw_cpus {
    uint64_t words[GW_MAX_CPUS / 64];
} gw_cpus;

typedef struct gw_rank_info {
    char host[GW_HOST_NAME_SIZE];
    uint64_t boot;    /* equal for ranks that share processors, even across containers */
    uint64_t machine; /* a hash of the rank's gw_machine, so that each kind travels only once */
    gw_cpus cpus;     /* the inherited CPU mask */
    gw_interval span; /* from the mask's first core to its last */
    int32_t cores;    /* in the mask */
    int32_t threads;  /* the option, or 0 */
    double link;      /* the option, or 0 */
    /* For an unbound rank, if the launcher says: the whole job's ranks here, and which this is. */
    int32_t launched_here, launched_as;
} gw_rank_info;

/* All that a rank finds out by itself. */
typedef struct gw_local_info {
    gw_rank_info info;
    gw_machine machine;           /* its host, or what stands in for it */
    int32_t core_of[GW_MAX_CPUS]; /* for each CPU of the mask, which of the mask's cores has it */
} gw_local_info;

/* Finds the calling thread's host and CPU mask. */
gw_status gw_local_info_read(const gw_options *options, gw_local_info *local);

/* A rank's place among those whose masks overlap its own, itself included. */
typedef struct gw_share {
    int part, parts;
    bool divisible; /* they all have the same mask, with a core for each */
} gw_share;

gw_share gw_core_share(const gw_rank_info *infos, int ranks, int rank);

/* How many workers a rank starts, and where. */
typedef struct gw_workers {
    int threads;
    gw_cpus cpus;
} gw_workers;

gw_workers gw_local_workers(const gw_local_info *local, gw_share share);

static inline bool gw_cpus_have(const gw_cpus *cpus, int cpu)
{
    return cpus->words[cpu / 64] >> cpu % 64 & 1;
}

static inline void gw_cpus_add(gw_cpus *cpus, int cpu)
{
    cpus->words[cpu / 64] |= (uint64_t)1 << cpu % 64;
}

#endif
