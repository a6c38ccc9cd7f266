/*
 * An algorithm is a pair of spanning trees for each root: a tile is summed up the first, and the
 * total is passed down the second. Tiles have different roots, which spreads the load.
 *
 * An algorithm knows nothing of codecs, chunks or graphs, so one builder and one cost model serve
 * them all.
 */
#ifndef GW_GRAPHS_ALGORITHMS_ALGORITHM_H
#define GW_GRAPHS_ALGORITHMS_ALGORITHM_H

#include "base/options.h"
#include "topology/topology.h"

typedef struct gw_hop {
    int from, to;
    bool exact; /* on the way up, it bypasses the codec */
} gw_hop;

/* Each list has ranks - 1 hops, in an order in which they can be made. */
typedef struct gw_trees {
    gw_hop *up, *down;
    int longest_arc; /* the most hops that a value may take up a ring; 0 for any number */
} gw_trees;

typedef void gw_algorithm_fn(const gw_topology *topology, int root, gw_trees trees);

gw_algorithm_fn gw_striped_trees, gw_ring_trees, gw_binary_trees, gw_halving_trees,
    gw_hierarchical_trees;

/* Fills in the trees of any algorithm but GW_ALGO_AUTO. */
void gw_algorithm_trees(gw_algorithm algo, const gw_topology *topology, int root, gw_trees trees);

/* The topology's ring as one rank sees it. */
typedef struct gw_circle {
    const int *ranks;
    int size, origin;
} gw_circle;

gw_circle gw_circle_from(const int *ranks, int size, int rank);

/* The rank `distance` places after the origin. */
static inline int gw_circle_at(gw_circle circle, int distance)
{
    return circle.ranks[(circle.origin + distance) % circle.size];
}

/* Makes the way down retrace the way up. */
void gw_trees_mirror(gw_trees trees, int ranks);

#endif
