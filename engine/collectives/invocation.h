/* One call of a built-in collective, from its arguments to a plan that is ready to run. */
#ifndef GW_COLLECTIVES_INVOCATION_H
#define GW_COLLECTIVES_INVOCATION_H

#include "collectives/engine.h"

typedef struct gw_invocation {
    /* As the caller gave them. For a tensor with parts, `c.count` starts as this rank's. */
    gw_engine *engine;
    gw_collective c;
    const char *name; /* only for the collectives that reduce */
    const void *in;
    void *out;
    const char *text;
    bool internal;       /* the library's own exact reduction, which needs no name */
    bool unbound;        /* its buffers come later, and the name's earlier steps may be in flight */
    uint64_t *raw_bytes; /* if set, gw_invocation_run() adds what an allreduce sends uncoded */
    gw_status status;    /* a failure so far, which the call then has on all ranks */
} gw_invocation;

/* What reading the arguments found. */
typedef struct gw_reading {
    gw_options options;
    gw_named *named;               /* NULL while there is no plan */
    const gw_signature *signature; /* the plan's, or `fresh` */
    gw_signature fresh;
    gw_device *device; /* of the buffers */
    char key[20];      /* of an unnamed plan */
} gw_reading;

/* Local. Whatever this returns, the rank must go on to negotiate `reading->signature`. */
gw_status gw_invocation_read(gw_invocation *call, gw_reading *reading);

/* Collective. Negotiates with `status`, makes the plan if there is none, and binds it. */
gw_status gw_invocation_agree(const gw_invocation *call, gw_reading *reading, gw_status status);

/* Local. Ties the plan to this call's buffers, stream and timeout. */
void gw_invocation_bind(const gw_invocation *call, const gw_reading *reading);

/* Reads, agrees, and runs a step. */
gw_status gw_invocation_run(gw_invocation call);

/* Collective, once the ranks have negotiated the call. Runs it on a plan that is not kept. */
gw_status gw_invocation_run_once(const gw_invocation *call, gw_reading *reading, gw_status status,
                                 bool any_gpu);

/* The library's own exact sum over the ranks, in place. */
gw_status gw_engine_sum(gw_engine *engine, gw_dtype type, size_t count, void *values);

/* The same by plans that stay small, since the engine keeps them. `sent` is their `raw_bytes`. */
gw_status gw_engine_sum_in_pieces(gw_engine *engine, gw_dtype type, size_t count, void *values,
                                  uint64_t *sent);

/* Waits for the name's submissions, and fails if it has a request in flight. */
gw_status gw_named_check_idle(const gw_named *named);

#endif
