/* What a rank means to do in a collective call, in a form that ranks can compare and quote. */
#ifndef GW_RUNTIME_MOTION_H
#define GW_RUNTIME_MOTION_H

#include "base/text.h"

/* A step that a rank cannot reach while it waits in a vote. */
typedef struct gw_halt {
    int64_t plan; /* by its first tag; 0 for none */
    uint64_t step;
} gw_halt;

typedef struct gw_motion {
    uint64_t hash;
    gw_text lines; /* each "key=value" */
    bool leaving;  /* the rank is destroying its engine, whatever the others say */
    gw_halt halt;  /* the first such step of the plan that the call is about */
} gw_motion;

/* `name` may be NULL. */
gw_motion gw_motion_make(const char *call, const char *name);

/* Adds whole lines. */
void gw_motion_add(gw_motion *motion, const char *lines);
void gw_motion_add_number(gw_motion *motion, const char *key, uint64_t number);

/* The first line on which two motions differ. */
typedef struct gw_difference {
    gw_text key, first, second;
} gw_difference;

gw_difference gw_motion_compare(const gw_motion *first, const gw_motion *second);

/* Adds the call and its name, such as `gw_allreduce "grad"`. */
void gw_motion_describe(const gw_motion *motion, gw_text *text);

#endif
