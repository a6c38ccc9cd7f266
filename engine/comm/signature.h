/* What a rank means to do in a collective call, in a form that ranks can compare and quote. */
#ifndef GW_COMM_SIGNATURE_H
#define GW_COMM_SIGNATURE_H

#include "base/text.h"

/* A step that a rank cannot reach while it waits in a vote. */
typedef struct gw_halt {
    int64_t plan; /* by its first tag; 0 for none */
    uint64_t step;
} gw_halt;

typedef struct gw_signature {
    uint64_t hash;
    gw_text lines; /* each "key=value" */
    bool leaving;  /* the rank is destroying its engine, whatever the others say */
    gw_halt halt;  /* the first such step of the plan that the call is about */
} gw_signature;

/* `name` may be NULL. */
gw_signature gw_signature_make(const char *call, const char *name);

/* Adds whole lines. */
void gw_signature_add(gw_signature *signature, const char *lines);
void gw_signature_add_number(gw_signature *signature, const char *key, uint64_t number);

/* The first line on which two signatures differ. */
typedef struct gw_difference {
    gw_text key, first, second;
} gw_difference;

gw_difference gw_signature_compare(const gw_signature *first, const gw_signature *second);

/* Adds the call and its name, such as `gw_allreduce "grad"`. */
void gw_signature_describe(const gw_signature *signature, gw_text *text);

#endif
