/* The two forms of `gradweave topo`'s output. */
#ifndef GW_CLI_TOPO_H
#define GW_CLI_TOPO_H

#include "cli/output.h"
#include "topology/topology.h"

void cli_topo_print(const gw_topology *topology);

/* NULL if memory runs out. */
json_t *cli_topo_json(const gw_topology *topology);

#endif
