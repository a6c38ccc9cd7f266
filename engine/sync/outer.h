/* The arithmetic of local steps, after DiLoCo (Douillard and others, 2023). */
#ifndef GW_SYNC_OUTER_H
#define GW_SYNC_OUTER_H

#include "runtime/memory.h"

#include <gradweave/sync.h>

/* How a result is applied. Zeroed, it only sets the weights to the anchor. */
typedef struct gw_outer_rule {
    double lr, momentum;
    bool keeps_gain; /* what the weights have gained since the origin stays on top of the anchor */
} gw_outer_rule;

/* Some weights, and what a sync keeps for them. All but the weights are of the working type. */
typedef struct gw_outer {
    gw_memory in;
    size_t count;
    gw_floats weights;
    gw_floats progress; /* this rank's on the way out, and the ranks' mean on the way back */
    void *anchor;
    void *velocity; /* NULL without momentum */
    void *origin;   /* see GW_ORIGIN; NULL where that would always equal the anchor */
    gw_outer_rule rule;
} gw_outer;

/* For an exchange that went as `info` says. If it `overlapped` steps, there must be an origin. */
gw_outer_rule gw_outer_rule_for(const gw_options *options, gw_step_info info, bool overlapped);

/* Makes the weights the anchor, at rest. */
void gw_outer_start(const gw_outer *o);

/* Takes out the progress, which is the origin less the weights. They become the origin. */
void gw_outer_take_progress(const gw_outer *o);

/* Moves the anchor by a step of Nesterov's method, and the weights after it. Spoils `progress`. */
void gw_outer_apply(const gw_outer *o);

#endif
