/*
 * An algorithm is a pair of spanning trees for each root: a tile is summed up the first, and the
 * total is passed down the second. Tiles have different roots, which spreads the load.
 *
 * An algorithm knows nothing of codecs, chunks or graphs, so one builder and one cost model serve
 * them all. It names one rank's parent and children in constant time, so no tree is ever stored.
 */
#ifndef GW_GRAPHS_ALGORITHMS_ALGORITHM_H
#define GW_GRAPHS_ALGORITHMS_ALGORITHM_H

#include "base/array.h"
#include "base/options.h"
#include "topology/topology.h"

typedef struct gw_tree {
    const gw_topology *topology;
    gw_algorithm algo; /* never GW_ALGO_AUTO */
    int root;
    bool down;       /* which tree of the pair */
    int longest_arc; /* the most hops that a value may take up a ring; 0 for any number */
} gw_tree;

/* What joins a rank to its parent. */
typedef struct gw_edge {
    int parent;
    int order;  /* a tree's edges are crossed in this order, from 0 to ranks - 2 */
    bool exact; /* on the way up, it bypasses the codec */
} gw_edge;

/* The edge above any rank but the root. */
typedef gw_edge gw_edge_fn(const gw_tree *tree, int rank);

/* The rank's children for k = 0, 1 and so on, and then -1. */
typedef int gw_child_fn(const gw_tree *tree, int rank, int k);

/* gw_tree_edge() and gw_tree_child() call the function of `tree->algo`. */
gw_edge_fn gw_tree_edge, gw_striped_edge, gw_ring_edge, gw_binary_edge, gw_halving_edge,
    gw_hierarchical_edge;
gw_child_fn gw_tree_child, gw_striped_child, gw_ring_child, gw_binary_child, gw_halving_child,
    gw_hierarchical_child;

/* `index` modulo `size`, for an index from -size to 2 * size - 1. */
static inline int gw_wrap(int index, int size)
{
    return index < 0 ? index + size : index - (index >= size ? size : 0);
}

/* How many places `rank` lies after the root in the topology's ring. */
static inline int gw_tree_distance(const gw_tree *tree, int rank)
{
    const gw_topology *t = tree->topology;
    return gw_wrap(t->ring_index[rank] - t->ring_index[tree->root], t->ranks);
}

/* The rank `distance` places after the root, or -1 if the ring is not so long. */
static inline int gw_tree_rank_at(const gw_tree *tree, int distance)
{
    const gw_topology *t = tree->topology;
    return distance < t->ranks ? t->ring[gw_wrap(t->ring_index[tree->root] + distance, t->ranks)]
                               : -1;
}

/* The order of an edge, where the way down retraces the way up. */
static inline int gw_tree_mirror(const gw_tree *tree, int order_up)
{
    return tree->down ? tree->topology->ranks - 2 - order_up : order_up;
}

#endif
