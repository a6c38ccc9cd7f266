/*
 * Recursive halving and doubling. In each round a rank gives half of what it still holds to one
 * partner, at twice the last distance; so the largest messages go to the nearest ranks.
 *
 * Partners are counted round the ring rather than by flipping a bit. That serves any number of
 * ranks in ceil(log2 P) rounds, with no extra step to reach a power of two.
 */
#include "graphs/algorithms/algorithm.h"

gw_edge gw_halving_edge(const gw_tree *tree, int rank)
{
    const int distance = gw_tree_distance(tree, rank);
    const int round = __builtin_ctz((unsigned)distance);
    const int edges = tree->topology->ranks - 1;
    const int in_earlier_rounds = edges - (edges >> round);

    return (gw_edge){gw_tree_rank_at(tree, distance - (1 << round)),
                     gw_tree_mirror(tree, in_earlier_rounds + (distance >> (round + 1)))};
}

int gw_halving_child(const gw_tree *tree, int rank, int k)
{
    const int distance = gw_tree_distance(tree, rank);
    return distance % (2 << k) == 0 ? gw_tree_rank_at(tree, distance + (1 << k)) : -1;
}
