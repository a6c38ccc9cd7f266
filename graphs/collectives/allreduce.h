/* The commonest collective, in short. */
#ifndef GW_GRAPHS_COLLECTIVES_ALLREDUCE_H
#define GW_GRAPHS_COLLECTIVES_ALLREDUCE_H

#include "graphs/collectives/collective.h"
#include "graphs/collectives/stripes.h"

typedef gw_collective_buffers gw_allreduce_buffers;

static inline gw_status gw_build_allreduce(gw_graph *graph, const gw_topology *topology,
                                           size_t count, gw_dtype type, const gw_options *options,
                                           gw_allreduce_buffers *buffers)
{
    const gw_collective allreduce = {.kind = GW_ALLREDUCE, .type = type, .count = count};
    return gw_build_collective(graph, topology, &allreduce, options, buffers);
}

#endif
