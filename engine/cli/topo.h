/* The two forms of `gradweave topo`'s output. */
#ifndef GW_CLI_TOPO_H
#define GW_CLI_TOPO_H

#include "cli/output.h"
#include "topology/topology.h"

#include <gradweave.h>

enum {
    CLI_MOST_LINKS = 32
};

/* The pairs of ranks whose GPUs' messages go one way, for one reason. */
typedef struct cli_link {
    gw_gpu_transport way;
    int pairs;    /* each direction counts */
    int from, to; /* the first */
    char why[400];
} cli_link;

typedef struct cli_links {
    int count;
    cli_link at[CLI_MOST_LINKS];
} cli_links;

/* Collective. Gives each rank a GPU and a stream of its own. Only rank 0 gets the result. */
gw_status cli_links_find(const gw_engine *engine, cli_links *links);

void cli_topo_print(const gw_topology *topology, const cli_links *links);

/* NULL if memory runs out. */
json_t *cli_topo_json(const gw_topology *topology, const cli_links *links);

#endif
