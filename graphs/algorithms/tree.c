/* The binary tree: a heap over the ring. A rank hears from two others at most. */
#include "graphs/algorithms/algorithm.h"

gw_edge gw_binary_edge(const gw_tree *tree, int rank)
{
    const int distance = gw_tree_distance(tree, rank);
    return (gw_edge){gw_tree_rank_at(tree, (distance - 1) / 2),
                     gw_tree_mirror(tree, tree->topology->ranks - 1 - distance)};
}

int gw_binary_child(const gw_tree *tree, int rank, int k)
{
    return k < 2 ? gw_tree_rank_at(tree, 2 * gw_tree_distance(tree, rank) + 1 + k) : -1;
}
