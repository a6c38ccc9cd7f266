/* The alltoall, in which a rank builds its part from its own counts alone. */
#ifndef GW_GRAPHS_COLLECTIVES_ALLTOALL_H
#define GW_GRAPHS_COLLECTIVES_ALLTOALL_H

#include "graphs/collectives/description.h"

/* The graph's hash leaves the counts out, so the caller must see to it that each pair agrees. */
gw_status gw_build_alltoall(gw_graph *graph, const gw_collective *c, size_t chunk_bytes,
                            gw_collective_buffers *buffers);

#endif
