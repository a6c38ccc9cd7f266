/* What an engine is made of. */
#ifndef GW_API_ENGINE_H
#define GW_API_ENGINE_H

#include "api/named.h"
#include "runtime/team.h"

struct gw_engine {
    gw_team *team;
    gw_registry named;
    uint64_t plans_made; /* by gw_plan_create(), which numbers them */
};

/* Fails unless `engine` can take a collective call from this thread. */
gw_status gw_engine_check(const gw_engine *engine);

/* The default options for something made on `engine`. */
gw_options gw_engine_defaults(const gw_engine *engine);

#endif
