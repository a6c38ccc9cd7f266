/* What an engine is made of. */
#ifndef GW_COLLECTIVES_ENGINE_H
#define GW_COLLECTIVES_ENGINE_H

#include "collectives/named.h"
#include "comm/comm.h"

struct gw_engine {
    gw_comm *comm;
    gw_options defaults;
    gw_registry named;   /* by the caller's names */
    gw_registry unnamed; /* by the hash of their signatures; only the most recent */
    uint64_t calls;      /* that used one of those plans */
    uint64_t syncs_made;
    uint64_t plans_made; /* by gw_plan_create(), which numbers them */
};

/* Fails unless `engine` can take a collective call from this thread. */
gw_status gw_engine_check(const gw_engine *engine);

/* The default options for something made on `engine`. */
gw_options gw_engine_defaults(const gw_engine *engine);

/* Waits for the engine's requests, whose results stay in them. Returns how many there were. */
size_t gw_engine_settle_requests(gw_engine *engine);

#endif
