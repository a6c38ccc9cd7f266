/*
 * Numbers the tiles that a graph's nodes touch, so that a pass can keep its facts in an array.
 * A table of every tile on every rank could be far larger than the graph.
 */
#ifndef GW_GRAPHS_IR_TILE_IDS_H
#define GW_GRAPHS_IR_TILE_IDS_H

#include "graphs/ir/graph.h"

/* Id 0 stands for any tile that no node touches. */
typedef struct gw_tile_ids {
    uint32_t count;
    uint32_t *of_operand; /* beside the graph's operands */
    const gw_graph *graph;
    gw_map of_tile;
} gw_tile_ids;

/* Free `ids` whatever this returns. */
gw_status gw_tile_ids_make(const gw_graph *graph, gw_tile_ids *ids);
void gw_tile_ids_free(gw_tile_ids *ids);

/* The id of a buffer's tile. */
uint32_t gw_tile_ids_find(const gw_tile_ids *ids, gw_ref tile);

#endif
