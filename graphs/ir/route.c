/* Transfers that follow a topology's routes. */
#include "graphs/ir/graph.h"

#include <gradweave/topology.h>

static void transfer_via(gw_graph *graph, const gw_topology *topology, int relay, gw_ref dst,
                         gw_ref src)
{
    if (!gw_graph_ok(graph))
        return;
    if (topology == NULL)
        gw_graph_reject(graph, "route", "the topology is NULL");
    else if (gw_topology_ranks(topology) != graph->ranks)
        gw_graph_reject(graph, "route", "the topology has %d ranks, but the graph has %d",
                        gw_topology_ranks(topology), graph->ranks);
    else
        gw_graph_transfer(graph, dst, relay >= 0 ? gw_graph_send(graph, relay, src) : src);
}

void gw_graph_route(gw_graph *graph, const gw_topology *topology, gw_ref dst, gw_ref src)
{
    transfer_via(graph, topology, gw_topology_relay(topology, src.rank, dst.rank), dst, src);
}

void gw_graph_route_reply(gw_graph *graph, const gw_topology *topology, gw_ref dst, gw_ref src)
{
    transfer_via(graph, topology, gw_topology_relay(topology, dst.rank, src.rank), dst, src);
}
