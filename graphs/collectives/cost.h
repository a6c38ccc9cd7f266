/*
 * The latency and bandwidth model. It measures nothing, so all ranks and all reruns agree; its
 * inputs are the topology and the constants in cost.c.
 */
#ifndef GW_GRAPHS_COLLECTIVES_COST_H
#define GW_GRAPHS_COLLECTIVES_COST_H

#include "graphs/collectives/method.h"

typedef struct gw_cost {
    double seconds; /* from the call to its result */
    double work;    /* seconds of the busiest rank's processor */
} gw_cost;

gw_status gw_cost_predict(const gw_topology *topology, const gw_collective *c,
                          const gw_options *options, gw_method method, gw_cost *cost);

/* The largest chunk, in bytes, for which the model holds. */
size_t gw_cost_largest_chunk(const gw_topology *topology, const gw_collective *c,
                             const gw_options *options);

#endif
