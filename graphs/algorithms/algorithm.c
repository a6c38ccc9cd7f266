#include "graphs/algorithms/algorithm.h"

void gw_algorithm_trees(gw_algorithm algo, const gw_topology *topology, int root, gw_trees trees)
{
    static gw_algorithm_fn *const algorithms[] = {
        [GW_ALGO_STRIPED] = gw_striped_trees,
        [GW_ALGO_RING] = gw_ring_trees,
        [GW_ALGO_TREE] = gw_binary_trees,
        [GW_ALGO_HALVING] = gw_halving_trees,
        [GW_ALGO_HIERARCHICAL] = gw_hierarchical_trees,
    };
    algorithms[algo](topology, root, trees);
}

gw_circle gw_circle_from(const int *ranks, int size, int rank)
{
    int origin = 0;
    while (ranks[origin] != rank)
        origin++;
    return (gw_circle){ranks, size, origin};
}

void gw_trees_mirror(gw_trees trees, int ranks)
{
    for (int i = 0; i < ranks - 1; i++) {
        const gw_hop up = trees.up[ranks - 2 - i];
        trees.down[i] = (gw_hop){.from = up.to, .to = up.from};
    }
}
