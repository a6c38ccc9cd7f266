#include "collectives/engine.h"

#include <gradweave/topology.h>

const gw_topology *gw_engine_topology(const gw_engine *engine)
{
    return engine != NULL ? engine->comm->topology : NULL;
}
