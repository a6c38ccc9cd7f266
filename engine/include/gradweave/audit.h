/* What a codec did to one tensor in its last step. The tensor needs the option `audit=on`. */
#ifndef GRADWEAVE_AUDIT_H
#define GRADWEAVE_AUDIT_H

#include <gradweave/sync.h>

/**
 * Each field pools every coding of the tensor, on all ranks, in the result's units. All are 0 if
 * nothing was coded, and NaN after a step that was not finite.
 *
 * With x a coding's input, v = x + its old residual, e = v - its decoding, and n values in the
 * tensor, the fields are sqrt(sum(e^2) / sum(v^2)), sqrt(sum(e^2) / n) and sqrt(sum(x^2) / n).
 */
typedef struct gw_audit {
    double error;    /**< The norm of what the codings lost, over that of what they coded. */
    double residual; /**< The root of the residuals' summed squares, per value; 0 if none. */
    double input;    /**< The same measure of the values that were given to the codings. */
} gw_audit;

/**
 * Of the plan that gw_allreduce(), gw_reduce() or gw_reduce_scatter() keeps under @p name.
 * Collective.
 *
 * @retval GW_ERR_STATE  The plan was made without `audit=on`.
 */
GW_API gw_status gw_audit_get(gw_engine *engine, const char *name, gw_audit *audit);

/** Of a sync's tensor, between steps. Collective. Waits for steps in flight, but delivers none. */
GW_API gw_status gw_sync_audit_get(gw_sync *sync, const char *name, gw_audit *audit);

#endif
