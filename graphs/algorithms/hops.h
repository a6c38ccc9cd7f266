/* The hops that one rank makes in some trees, found without looking at the other ranks'. */
#ifndef GW_GRAPHS_ALGORITHMS_HOPS_H
#define GW_GRAPHS_ALGORITHMS_HOPS_H

#include "graphs/algorithms/algorithm.h"

/* A message along an edge of a tree. */
typedef struct gw_hop {
    gw_route route;
    int order;      /* as in gw_edge */
    int tree;       /* the number that gw_hops_add() was given */
    bool exact;     /* as in gw_edge */
    bool from_leaf; /* on the way up: the sender has no children */
} gw_hop;

/* Set `count` to 0 to start a new list, and free `at` in the end. */
typedef GW_ARRAY(gw_hop) gw_hops;

/* Adds the hops that `rank` sends, receives or, with `relays`, passes on. */
gw_status gw_hops_add(gw_hops *hops, const gw_tree *tree, int number, int rank, bool relays);

/* All trees make their n-th hop before any makes its next. All ranks thus agree on the order. */
void gw_hops_sort(gw_hops *hops);

#endif
