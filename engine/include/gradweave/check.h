/*
 * Check and draw a graph. Needs no MPI, and takes time and memory in proportion to the graph.
 *
 * A graph that fails a check gives GW_ERR_GRAPH, and gw_last_error() names the node by its number,
 * from 0 in the order of declaration. No call here changes the graph; each first returns the error
 * that gw_graph_status() has, if any.
 */
#ifndef GRADWEAVE_CHECK_H
#define GRADWEAVE_CHECK_H

#include <gradweave/graph.h>

#include <stdio.h>

/**
 * Check that @p graph can run, as gw_plan_create() does.
 *
 * No scratch tile is read before it is written. A code is decoded by the coding that made it, into
 * as many values; bytes from the caller or its kernels are taken on trust. Every transfer
 * completes, even if no send returns before its receive has begun.
 */
GW_API gw_status gw_graph_check(const gw_graph *graph);

/**
 * Check that @p graph can run, and is an allreduce from @p in to @p out.
 *
 * On every rank, each tile of @p out must end as the reduction of that tile of @p in over all
 * ranks, each counted once, with one operation and one divisor throughout. All ranks must hold
 * the same expression, and so the same bits. This must stay true if the two buffers share an
 * address. What a kernel of the caller's writes is unknown, so it may not reach @p out. A residual
 * must serve one tile at one scale. A code counts as the values that it stands for, and expressions
 * are compared by 64-bit hashes.
 *
 * @param in,out  Buffers with the same type and tiles, or one buffer twice.
 */
GW_API gw_status gw_graph_check_allreduce(const gw_graph *graph, gw_buffer in, gw_buffer out);

/**
 * Write @p graph in Graphviz's DOT language, and flush @p file. It need not pass the checks.
 *
 * The drawing is for people, and may change from release to release.
 */
GW_API gw_status gw_graph_write_dot(const gw_graph *graph, FILE *file);

#endif
