/*
 * What a lossy codec still owes: the part of all inputs so far that no output has carried yet.
 *
 * It lies spread over the ranks. These calls deal in its total, in the output's units, which does
 * not depend on the algorithm or the number of ranks. `values` are doubles for a GW_F64 tensor, and
 * floats for all others. All are collective. `count` must be the tensor's, and the values that are
 * set must be finite and the same on all ranks. The momentum is left alone.
 */
#ifndef GRADWEAVE_RESIDUALS_H
#define GRADWEAVE_RESIDUALS_H

#include <gradweave/sync.h>

/* Of the plan that gw_allreduce(), gw_reduce() or gw_reduce_scatter() keeps under @p name. */

GW_API gw_status gw_residual_get(gw_engine *engine, const char *name, void *values, size_t count);

/** @retval GW_ERR_STATE  The values are not all zero, and the plan has no place for them. */
GW_API gw_status gw_residual_set(gw_engine *engine, const char *name, const void *values,
                                 size_t count);
GW_API gw_status gw_residual_reset(gw_engine *engine, const char *name);

/* Of a sync's tensor, between steps. They wait for the steps in flight, but deliver none. */

GW_API gw_status gw_sync_residual_get(gw_sync *sync, const char *name, void *values, size_t count);

/** A tensor without error feedback gets the values with the next finite result or drain. */
GW_API gw_status gw_sync_residual_set(gw_sync *sync, const char *name, const void *values,
                                      size_t count);
GW_API gw_status gw_sync_residual_reset(gw_sync *sync, const char *name);

#endif
