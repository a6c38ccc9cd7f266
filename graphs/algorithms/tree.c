/* The binary tree: a heap over the ring. A rank hears from two others at most. */
#include "graphs/algorithms/algorithm.h"

void gw_binary_trees(const gw_topology *topology, int root, gw_trees trees)
{
    const gw_circle ring = gw_circle_from(topology->ring, topology->ranks, root);
    gw_hop *hop = trees.up;

    for (int child = ring.size - 1; child > 0; child--)
        *hop++ =
            (gw_hop){.from = gw_circle_at(ring, child), .to = gw_circle_at(ring, (child - 1) / 2)};
    gw_trees_mirror(trees, ring.size);
}
