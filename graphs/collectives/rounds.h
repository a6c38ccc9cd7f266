/* A collective that is ready to have its nodes declared. */
#ifndef GW_GRAPHS_COLLECTIVES_ROUNDS_H
#define GW_GRAPHS_COLLECTIVES_ROUNDS_H

#include "graphs/collectives/exchange.h"
#include "graphs/collectives/stripes.h"

/* A stripe's passage through its trees. */
typedef struct gw_lane {
    int stripe, root;
    gw_trees trees;
    gw_partial *held; /* by rank */
    bool root_is_coded;
} gw_lane;

typedef struct gw_builder {
    gw_exchange x;
    const gw_collective *c;
    const gw_topology *topology;
    gw_algorithm algo;
    int ranks;
    bool self;
    gw_stripes stripes;

    gw_lane *lanes; /* those that still have chunks come first */
    int active;
    gw_hop *hops; /* a spare pair of trees, and then the lanes' */
    gw_partial *partials;
    gw_ref *copies; /* for gathering codes: two for each rank */
} gw_builder;

void gw_build_rounds(gw_builder *b);

#endif
