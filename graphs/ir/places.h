/*
 * Numbers the tiles that a graph's nodes touch, so that a pass can keep its facts in an array.
 * A table of every tile on every rank could be far larger than the graph.
 */
#ifndef GW_GRAPHS_IR_PLACES_H
#define GW_GRAPHS_IR_PLACES_H

#include "graphs/ir/graph.h"

/* Place 0 stands for any tile that no node touches. */
typedef struct gw_places {
    uint32_t count;
    uint32_t *of_operand; /* beside the graph's operands */
    uint32_t *first_tile; /* by buffer: the number of tiles in those before it */
    gw_map of_tile;
} gw_places;

/* Free `places` whatever this returns. */
gw_status gw_places_make(const gw_graph *graph, gw_places *places);
void gw_places_free(gw_places *places);

/* The place of a buffer's tile. */
uint32_t gw_places_find(const gw_places *places, gw_ref tile);

#endif
