/* Results, for programs and for people. */
#ifndef GW_CLI_OUTPUT_H
#define GW_CLI_OUTPUT_H

#include "base/readable.h"
#include "topology/topology.h"

#include <jansson.h>

/* Prints `value` and frees it. NULL, as json_pack() returns it, is a failure. */
gw_status cli_print_json(json_t *value);

/* Such as "4 ranks on 2 hosts, with links taken to be 10 Gbit/s". */
gw_text cli_job_size(const gw_topology *topology);

#endif
