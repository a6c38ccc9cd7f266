/* What an engine is made of. */
#ifndef GW_COLLECTIVES_ENGINE_H
#define GW_COLLECTIVES_ENGINE_H

#include "collectives/request.h"
#include "collectives/submission.h"

#include <gradweave.h>

struct gw_engine {
    gw_comm *comm;
    gw_options defaults;
    gw_queue queue; /* of the requests and the submissions */
    gw_submissions submissions;
    gw_registry named;   /* by the caller's names */
    gw_registry unnamed; /* by the hash of their signatures; only the most recent */
    uint64_t calls;      /* that used one of those plans */
    uint64_t syncs_made;
    uint64_t plans_made; /* by gw_plan_create(), which numbers them */
};

/* gw_engine_create() on any transport, which it takes. `status` is this rank's so far. */
gw_status gw_engine_open(gw_transport *transport, gw_status status, const char *options,
                         gw_engine **engine);

/*
 * gw_engine_destroy() for an engine that has had only blocking calls. It waits for no peer, unless
 * the ranks share a trace or their GPUs' memory.
 */
gw_status gw_engine_drop(gw_engine *engine);

/* Fails unless `engine` can take a collective call from this thread. */
gw_status gw_engine_check(const gw_engine *engine);

#endif
