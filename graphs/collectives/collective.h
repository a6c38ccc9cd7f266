/* The built-in collectives: the choice of a method, and the graph. */
#ifndef GW_GRAPHS_COLLECTIVES_COLLECTIVE_H
#define GW_GRAPHS_COLLECTIVES_COLLECTIVE_H

#include "graphs/collectives/method.h"

/* Fails for a type, a root or a combination of options that the collective does not take. */
gw_status gw_collective_check(const gw_collective *c, int ranks, const gw_options *options);

/* The method with the least predicted time among those that `options` leave open. */
gw_status gw_method_choose(const gw_topology *topology, const gw_collective *c,
                           const gw_options *options, gw_method *method);

/*
 * Declares the buffers and the kept rank's part, or all parts.
 * Input and output may be bound to the same memory.
 */
gw_status gw_build_collective(gw_graph *graph, const gw_topology *topology, const gw_collective *c,
                              const gw_options *options, gw_collective_buffers *buffers);

#endif
