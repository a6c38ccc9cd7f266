/*
 * The ring: a reduce-scatter and an allgather, in which each rank sends only to the next.
 *
 * Some codecs' errors grow with every hop. For them the way up is cut into arcs, and the end of
 * each sends straight to the root. A rank still sends every tile once.
 */
#include "graphs/algorithms/algorithm.h"

/* Whether the rank at `distance` from the root sends straight to it. */
static bool ends_arc(const gw_tree *tree, int distance)
{
    return distance == tree->topology->ranks - 1 ||
           (tree->longest_arc > 0 && distance % tree->longest_arc == 0);
}

gw_edge gw_ring_edge(const gw_tree *tree, int rank)
{
    const int distance = gw_tree_distance(tree, rank);
    const int ahead = ends_arc(tree, distance) ? 0 : distance + 1;
    return (gw_edge){gw_tree_rank_at(tree, tree->down ? distance - 1 : ahead), distance - 1};
}

int gw_ring_child(const gw_tree *tree, int rank, int k)
{
    const int distance = gw_tree_distance(tree, rank);
    const int last = tree->topology->ranks - 1;
    const int arc = tree->longest_arc > 0 ? tree->longest_arc : last;

    if (tree->down)
        return k == 0 ? gw_tree_rank_at(tree, distance + 1) : -1;
    if (distance == 0)
        return k * arc < last ? gw_tree_rank_at(tree, GW_MIN((k + 1) * arc, last)) : -1;
    return k == 0 && (distance - 1) % arc != 0 ? gw_tree_rank_at(tree, distance - 1) : -1;
}
