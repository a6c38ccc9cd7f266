/*
 * Run a graph. A plan is a graph that the ranks have agreed on, with its memory; a step is one
 * run of it. One thread at a time may use a plan, but any thread may call gw_plan_release().
 */
#ifndef GRADWEAVE_PLAN_H
#define GRADWEAVE_PLAN_H

#include <gradweave/graph.h>

typedef struct gw_plan gw_plan;

/**
 * Check @p graph, make sure that all ranks declared the same one, and allocate its memory.
 *
 * Collective; all ranks fail together, before any payload moves.
 *
 * @param options    Such as "depth=4", the number of steps that may be in flight, or NULL.
 * @param[out] plan  NULL on failure.
 */
GW_API gw_status gw_plan_create(gw_engine *engine, const gw_graph *graph, const char *options,
                                gw_plan **plan);

/**
 * Finish the steps in flight and free @p plan. NULL is ignored.
 *
 * Collective, before the engine is destroyed. Frees whatever it returns.
 */
GW_API gw_status gw_plan_destroy(gw_plan *plan);

/**
 * Give the address of a GW_CALLER buffer on this rank.
 *
 * Local. The address may change while no step is in flight. Tiles that coincide in memory
 * are one tile; other overlaps with a buffer that is written make gw_plan_start() fail.
 */
GW_API gw_status gw_plan_bind(gw_plan *plan, gw_buffer buffer, void *data);

/**
 * Start the next step.
 *
 * Every rank starts every step. Blocks only while `depth` steps are in flight. Bound buffers
 * belong to the plan until the step has ended, except while a port lends them. If a start is
 * refused, the peers wait until this rank mends it and starts again, or destroys the plan, which
 * fails the engine with GW_ERR_MISMATCH.
 *
 * @param[out] step  Its number, from 0. May be NULL.
 */
GW_API gw_status gw_plan_start(gw_plan *plan, uint64_t *step);

/**
 * Wait until @p step and all earlier ones have ended on this rank.
 *
 * @retval GW_ERR_KERNEL  One of them failed. Later steps keep their buffers until the plan is
 *                        destroyed.
 */
GW_API gw_status gw_plan_wait(gw_plan *plan, uint64_t step);

/** Like gw_plan_wait(), but sets @p done to 0 where that would block, and else to 1. */
GW_API gw_status gw_plan_test(gw_plan *plan, uint64_t step, int *done);

/** Start a step and wait for it. Faster than the two calls, since work begins at once. */
GW_API gw_status gw_plan_run(gw_plan *plan);

/** Wait until @p step reaches @p port. The port's tiles are the caller's until it is released. */
GW_API gw_status gw_plan_acquire(gw_plan *plan, uint64_t step, gw_port port);

/**
 * Let @p step pass @p port, now or as soon as it gets there. Does not block.
 *
 * Each of this rank's ports is released once in every step.
 */
GW_API gw_status gw_plan_release(gw_plan *plan, uint64_t step, gw_port port);

#endif
