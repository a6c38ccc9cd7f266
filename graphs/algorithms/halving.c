/*
 * Recursive halving and doubling. In each round a rank gives half of what it still holds to one
 * partner, at twice the last distance; so the largest messages go to the nearest ranks.
 *
 * Partners are counted round the ring rather than by flipping a bit. That serves any number of
 * ranks in ceil(log2 P) rounds, with no extra step to reach a power of two.
 */
#include "graphs/algorithms/algorithm.h"

void gw_halving_trees(const gw_topology *topology, int root, gw_trees trees)
{
    const gw_circle ring = gw_circle_from(topology->ring, topology->ranks, root);
    gw_hop *hop = trees.up;

    for (int distance = 1; distance < ring.size; distance *= 2)
        for (int giver = distance; giver < ring.size; giver += 2 * distance)
            *hop++ = (gw_hop){.from = gw_circle_at(ring, giver),
                              .to = gw_circle_at(ring, giver - distance)};
    gw_trees_mirror(trees, ring.size);
}
