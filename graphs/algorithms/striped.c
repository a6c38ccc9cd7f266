/*
 * CNTK's striped exchange: every rank sends each stripe straight to its owner, which sends the
 * total straight back. No value is coded more than twice.
 */
#include "graphs/algorithms/algorithm.h"

/* Peers are ordered by their distance from the owner, so that no rank is everyone's first. */
gw_edge gw_striped_edge(const gw_tree *tree, int rank)
{
    return (gw_edge){tree->root, gw_wrap(rank - tree->root, tree->topology->ranks) - 1};
}

int gw_striped_child(const gw_tree *tree, int rank, int k)
{
    const int ranks = tree->topology->ranks;
    return rank == tree->root && k + 1 < ranks ? gw_wrap(rank + k + 1, ranks) : -1;
}
