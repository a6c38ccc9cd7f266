/*
 * The ring: a reduce-scatter and an allgather, in which each rank sends only to the next.
 *
 * Some codecs' errors grow with every hop. For them the way up is cut into arcs, and the end of
 * each sends straight to the root. A rank still sends every tile once.
 */
#include "graphs/algorithms/algorithm.h"

void gw_ring_trees(const gw_topology *topology, int root, gw_trees trees)
{
    const gw_circle ring = gw_circle_from(topology->ring, topology->ranks, root);

    for (int i = 0; i < ring.size - 1; i++) {
        const bool ends_arc = trees.longest_arc > 0 && (i + 1) % trees.longest_arc == 0;
        trees.up[i] = (gw_hop){.from = gw_circle_at(ring, i + 1),
                               .to = ends_arc ? root : gw_circle_at(ring, i + 2)};
        trees.down[i] = (gw_hop){.from = gw_circle_at(ring, i), .to = gw_circle_at(ring, i + 1)};
    }
}
