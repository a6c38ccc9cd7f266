/* What a rank means to do in a collective call, in a form that ranks can compare and quote. */
#ifndef GW_COMM_SIGNATURE_H
#define GW_COMM_SIGNATURE_H

#include "base/options.h"
#include "base/text.h"

typedef struct gw_step_id {
    int64_t owner; /* the first tag of its plan or sync; 0 for none */
    uint64_t step;
} gw_step_id;

typedef struct gw_signature {
    uint64_t hash;
    gw_text lines; /* each "key=value" */
    bool leaving;  /* the rank is destroying its engine, whatever the others say */
    /* Of the object that the call is about: the first step that must wait until the call ends. */
    gw_step_id next_step;
} gw_signature;

/* `name` may be NULL. */
gw_signature gw_signature_make(const char *call, const char *name);

/* Adds whole lines. */
void gw_signature_add(gw_signature *signature, const char *lines);
/* Adds a line that shows what it can of `value`, between two `quote`s. */
void gw_signature_add_text(gw_signature *signature, const char *key, const char *quote,
                           const char *value);
void gw_signature_add_number(gw_signature *signature, const char *key, uint64_t number);
void gw_signature_add_options(gw_signature *signature, const gw_options *options, gw_scope scope);

/* Puts the lines of `more` right after the call and its name, so that they are compared first. */
gw_signature gw_signature_insert(const gw_signature *signature, const gw_signature *more);

/* The first key in which two signatures differ. */
typedef struct gw_difference {
    gw_text key, first, second;
} gw_difference;

gw_difference gw_signature_compare(const gw_signature *first, const gw_signature *second);

/* The call and its name, such as `gw_allreduce "grad"`. */
gw_text gw_signature_title(const gw_signature *signature);

/* Returns `status`, and if it is a failure puts that title before the last error. */
gw_status gw_signature_blame(const gw_signature *signature, gw_status status);

#endif
