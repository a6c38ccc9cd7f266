/* The ring: a reduce-scatter and an allgather, in which each rank sends only to the next. */
#include "graphs/algorithm.h"

void gw_ring_trees(const gw_topology *topology, int root, gw_trees trees)
{
    const gw_circle ring = gw_circle_from(topology->ring, topology->ranks, root);

    for (int i = 0; i < ring.size - 1; i++) {
        trees.up[i] = (gw_hop){.from = gw_circle_at(ring, i + 1), .to = gw_circle_at(ring, i + 2)};
        trees.down[i] = (gw_hop){.from = gw_circle_at(ring, i), .to = gw_circle_at(ring, i + 1)};
    }
}
