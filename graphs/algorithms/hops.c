#include "graphs/algorithms/hops.h"

#include "base/error.h"

#include <stdlib.h>

/* The hop between `child` and its parent. */
static gw_hop hop_of(const gw_tree *tree, int number, int child, bool relays)
{
    const gw_edge edge = gw_tree_edge(tree, child);
    const int from = tree->down ? edge.parent : child;
    const int to = tree->down ? child : edge.parent;
    const int via = relays ? gw_topology_relay(tree->topology, from, to) : -1;
    const bool is_leaf = gw_tree_child(tree, child, 0) < 0;
    /* Where a tree starts, nobody waits for a message, whatever the order. */
    const int wave = (tree->down ? from == tree->root : is_leaf) ? 1 : 2 + edge.order;

    return (gw_hop){
        {from, to, via, tree->down ? -wave : wave}, edge.order, number, edge.exact, is_leaf};
}

gw_status gw_hops_add(gw_hops *hops, const gw_tree *tree, int number, int rank, bool relays)
{
    const gw_interval near =
        relays ? gw_topology_linked_places(tree->topology, rank) : (gw_interval){0};
    bool ok = rank == tree->root || gw_array_push(hops, hop_of(tree, number, rank, relays));

    for (int k = 0, child; ok && (child = gw_tree_child(tree, rank, k)) >= 0; k++)
        ok = gw_array_push(hops, hop_of(tree, number, child, relays));
    for (int place = near.first; ok && place < near.first + near.count; place++) {
        const int child = tree->topology->ring[place];
        if (child != tree->root && hop_of(tree, number, child, true).route.via == rank)
            ok = gw_array_push(hops, hop_of(tree, number, child, true));
    }
    return ok ? GW_OK : gw_fail_memory("a rank's hops");
}

static int compare_hops(const void *first, const void *second)
{
    const gw_hop *a = first;
    const gw_hop *b = second;

    if (a->order != b->order)
        return a->order - b->order;
    return a->tree != b->tree ? a->tree - b->tree : a->route.from - b->route.from;
}

void gw_hops_sort(gw_hops *hops)
{
    if (hops->count > 1)
        qsort(hops->at, hops->count, sizeof *hops->at, compare_hops);
}
