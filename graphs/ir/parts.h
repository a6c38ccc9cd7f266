/*
 * Graphs that are declared one rank at a time, so that a rank pays only for its own nodes.
 *
 * In a part, a transfer is only one end: its other operand has the peer's rank, but no buffer. A
 * graph of all ranks has every part declared and the ends matched, so the checker and the
 * interpreter see exactly what the ranks of a job build for themselves. A lone part can only be
 * compiled.
 */
#ifndef GW_GRAPHS_IR_PARTS_H
#define GW_GRAPHS_IR_PARTS_H

#include "graphs/ir/graph.h"
#include "topology/topology.h"

/* Declares the nodes of `rank`. Buffers, codings and the caller's kernels are declared before. */
typedef void gw_part_fn(void *builder, int rank);

/*
 * Declares the kept rank's part, or all parts. Parts differ, so the graph's hash takes in their
 * `description` instead, which must cover all that decides their nodes. Fails the graph if the
 * parts could deadlock, or if the ends of a transfer differ in type or length.
 */
void gw_graph_add_parts(gw_graph *graph, uint64_t description, gw_part_fn *declare, void *builder);

/*
 * Declares what `rank` does to move a tile along `route`, if anything. The sender gives `src`. The
 * receiver gives `dst`, or gw_no_tile() for a new temporary of the tile's `shape`, which a relay
 * needs too. Returns the tile that the rank received, or else `src`.
 */
gw_ref gw_graph_move(gw_graph *graph, int rank, gw_route route, gw_ref dst, gw_ref src,
                     gw_tile_info shape);

#endif
