/* This rank's share of one tensor's residuals. No step may be running on them. */
#ifndef GW_API_LEDGER_H
#define GW_API_LEDGER_H

#include "graphs/collective.h"
#include "runtime/plan.h"

typedef struct gw_ledger {
    const gw_plan *plan;
    /* Both are zeroed without a codec. A rank stores only the tiles that it codes. */
    gw_buffer value; /* in the input's units */
    gw_buffer total; /* in the output's; each value is stored on one rank */
    gw_dtype type;
    size_t first, count; /* the tensor's place in them */
    double divisor;      /* from the input's units to the output's */
} gw_ledger;

gw_ledger gw_ledger_make(const gw_plan *plan, const gw_collective_buffers *buffers, gw_reduction op,
                         gw_dtype type, size_t first, size_t count);

/* In these, `part` is the ledger's `value` or `total`, and `values` has the tensor's length. */

/* Copies what is stored; zeros elsewhere. */
void gw_ledger_read(const gw_ledger *ledger, gw_buffer part, void *values);

/* Overwrites what is stored. */
void gw_ledger_write(const gw_ledger *ledger, gw_buffer part, const void *values);

/* Sets `values` to this rank's share of the total residual. */
void gw_ledger_share(const gw_ledger *ledger, void *values);

void gw_ledger_scale(const gw_ledger *ledger, double factor);
void gw_ledger_clear(const gw_ledger *ledger);

#endif
