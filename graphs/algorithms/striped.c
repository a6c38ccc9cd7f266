/*
 * CNTK's striped exchange: every rank sends each stripe straight to its owner, which sends the
 * total straight back. No value is coded more than twice.
 */
#include "graphs/algorithms/algorithm.h"

void gw_striped_trees(const gw_topology *topology, int root, gw_trees trees)
{
    /* Peers take turns by their distance from the owner, so that no rank is everyone's first. */
    for (int distance = 1; distance < topology->ranks; distance++) {
        const int peer = (root + distance) % topology->ranks;
        trees.up[distance - 1] = (gw_hop){.from = peer, .to = root};
        trees.down[distance - 1] = (gw_hop){.from = root, .to = peer};
    }
}
