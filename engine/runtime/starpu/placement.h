/* Putting the session's threads on their CPUs. */
#ifndef GW_RUNTIME_STARPU_PLACEMENT_H
#define GW_RUNTIME_STARPU_PLACEMENT_H

#include "topology/site.h"

/* gw_session_join(), with any threads that it starts confined to the workers' CPUs. */
gw_status gw_session_join_placed(const gw_workers *workers);

#endif
