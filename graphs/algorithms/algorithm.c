#include "graphs/algorithms/algorithm.h"

static const struct {
    gw_edge_fn *edge;
    gw_child_fn *child;
} ALGORITHMS[] = {
    [GW_ALGO_STRIPED] = {gw_striped_edge, gw_striped_child},
    [GW_ALGO_RING] = {gw_ring_edge, gw_ring_child},
    [GW_ALGO_TREE] = {gw_binary_edge, gw_binary_child},
    [GW_ALGO_HALVING] = {gw_halving_edge, gw_halving_child},
    [GW_ALGO_HIERARCHICAL] = {gw_hierarchical_edge, gw_hierarchical_child},
    /* Every rank is the root of a tree down, and none goes up; see gw_method_scheme(). */
    [GW_ALGO_ONESHOT] = {gw_striped_edge, gw_striped_child},
};

gw_edge gw_tree_edge(const gw_tree *tree, int rank)
{
    return ALGORITHMS[tree->algo].edge(tree, rank);
}

int gw_tree_child(const gw_tree *tree, int rank, int k)
{
    return ALGORITHMS[tree->algo].child(tree, rank, k);
}
