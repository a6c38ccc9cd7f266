/*
 * Where the ranks of a job are: hosts, ring order, GPUs and routes. Needs no MPI.
 *
 * A topology never changes, so any thread may read it. Its accessors return -1 for a NULL
 * topology, and for a rank or place that it does not have.
 */
#ifndef GRADWEAVE_TOPOLOGY_H
#define GRADWEAVE_TOPOLOGY_H

#include <gradweave/graph.h>

typedef struct gw_topology gw_topology;

/**
 * Model a job of @p ranks that is not running.
 *
 * @param options        Such as "hosts=4, link=25Gbit, topology=node.xml". NULL means one host
 *                       like this machine, with at least a core for each rank.
 * @param[out] topology  NULL on failure.
 */
GW_API gw_status gw_topology_create(int ranks, const char *options, gw_topology **topology);

/** Free a topology made by gw_topology_create(). NULL is ignored. */
GW_API void gw_topology_destroy(gw_topology *topology);

/** The model of a running job, the same on all ranks. It belongs to @p engine. Local. */
GW_API const gw_topology *gw_engine_topology(const gw_engine *engine);

GW_API int gw_topology_ranks(const gw_topology *topology);
GW_API int gw_topology_hosts(const gw_topology *topology);

/** The host of @p rank. Hosts are numbered from 0, in the order of their lowest ranks. */
GW_API int gw_topology_host(const gw_topology *topology, int rank);

/** The rank at @p place, from 0, of a ring that goes host by host and keeps neighbours close. */
GW_API int gw_topology_ring(const gw_topology *topology, int place);

/** The GPU chosen for @p rank, counted in its host's PCI bus order; -1 if the host has none. */
GW_API int gw_topology_gpu(const gw_topology *topology, int rank);

/** The rank through which @p from best reaches @p to; -1 if it should send directly. */
GW_API int gw_topology_relay(const gw_topology *topology, int from, int to);

/** Like gw_graph_transfer(), but as two transfers where the route has a relay. */
GW_API void gw_graph_route(gw_graph *graph, const gw_topology *topology, gw_ref dst, gw_ref src);

/** Like gw_graph_route(), but retraces the path of a request from @p dst's rank to @p src's. */
GW_API void gw_graph_route_reply(gw_graph *graph, const gw_topology *topology, gw_ref dst,
                                 gw_ref src);

#endif
