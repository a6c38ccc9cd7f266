/* This rank's share of one tensor's residuals. No step may be running on them. */
#ifndef GW_COLLECTIVES_CODEC_STATE_H
#define GW_COLLECTIVES_CODEC_STATE_H

#include "graphs/collectives/collective.h"
#include "runtime/plan.h"

typedef struct gw_codec_state {
    const gw_plan *plan;
    /* Each is zeroed unless the options call for it. A rank stores only the tiles that it codes. */
    gw_buffer value; /* in the input's units */
    gw_buffer total; /* in the output's; each value is stored on one rank */
    gw_buffer momentum;
    gw_buffer carry;     /* in the output's units, and whole on every rank */
    int contributors;    /* without `total`, the ranks that store each of `value` */
    gw_dtype type;       /* f32 for halves */
    size_t first, count; /* the tensor's place in them */
    double divisor;      /* from the input's units to the output's */
} gw_codec_state;

gw_codec_state gw_codec_state_make(const gw_plan *plan, const gw_collective_buffers *buffers,
                                   gw_reduction op, gw_dtype type, size_t first, size_t count);

/* In these two, the host must reach the plan (see gw_cells_borrow()), and `values` has the tensor's
 * length and the state's type. */

/* Sets `values` to this rank's share of the total residual. */
void gw_codec_state_share(const gw_codec_state *state, void *values);

/* Stores this rank's share of a total residual, or zeros for NULL. The momentum stays. */
void gw_codec_state_set(const gw_codec_state *state, const void *values);

/* Multiplies the residuals and the momentum. */
void gw_codec_state_scale(const gw_codec_state *state, double factor);

#endif
