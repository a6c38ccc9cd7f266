/* One host's hardware, as plain data without pointers or padding: it is hashed and sent as is. */
#ifndef GW_TOPOLOGY_MACHINE_H
#define GW_TOPOLOGY_MACHINE_H

#include "base/array.h"

#include <gradweave/core.h>

/* A host's domains and devices beyond these limits are left out. */
enum {
    GW_MAX_DOMAINS = 64, /* packages, and NUMA nodes */
    GW_MAX_GPUS = 32,
    GW_MAX_NICS = 32,
    GW_DEVICE_NAME_SIZE = 32
};

/* Consecutive cores in hwloc's logical order, in which every package and NUMA node is one span. */
typedef struct gw_interval {
    int32_t first, count;
} gw_interval;

typedef struct gw_domains {
    int32_t count;
    gw_interval at[GW_MAX_DOMAINS];
} gw_domains;

typedef struct gw_gpu {
    char bus[GW_DEVICE_NAME_SIZE]; /* its PCI address */
    gw_interval near;
    uint8_t nic_closeness[GW_MAX_NICS]; /* how many PCI bridges it shares with each NIC */
} gw_gpu;

typedef struct gw_nic {
    char name[GW_DEVICE_NAME_SIZE];
    gw_interval near;
    uint32_t megabits; /* a second; 0 if unknown */
} gw_nic;

typedef struct gw_machine {
    int32_t is_synthetic; /* it describes no real host, so CPU masks mean nothing in it */
    int32_t cores;
    gw_domains packages, numa_nodes;
    int32_t gpu_count, nic_count;
    gw_gpu gpus[GW_MAX_GPUS]; /* in PCI bus order, which keeps those of one switch together */
    gw_nic nics[GW_MAX_NICS];
    uint32_t links[GW_MAX_GPUS][GW_MAX_GPUS]; /* MB/s over NVLink or XGMI; 0 leaves only PCI */
} gw_machine;

/* In bytes a second. */
static inline double gw_nic_rate(const gw_nic *nic)
{
    return nic->megabits * (1e6 / 8);
}

static inline bool gw_spans_meet(gw_interval a, gw_interval b)
{
    return a.first < b.first + b.count && b.first < a.first + a.count;
}

/* One of `parts` even parts of `span`. Parts share a core only if there are too few. */
static inline gw_interval gw_span_part(gw_interval span, int part, int parts)
{
    const int32_t from = (int32_t)((int64_t)span.count * part / parts);
    const int32_t to = (int32_t)((int64_t)span.count * (part + 1) / parts);
    return (gw_interval){span.first + from, GW_MAX(to - from, 1)};
}

#endif
