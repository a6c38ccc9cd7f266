/* Results, for programs and for people. */
#ifndef GW_CLI_OUTPUT_H
#define GW_CLI_OUTPUT_H

#include "base/text.h"
#include "topology/topology.h"

#include <jansson.h>

/* Prints `value` and frees it. NULL, as json_pack() returns it, is a failure. */
gw_status cli_print_json(json_t *value);

/* Such as "4 KiB" or "102 MB": binary units where they are exact. */
gw_text cli_bytes(double bytes);

/* Such as "1.25 ms". */
gw_text cli_seconds(double seconds);

/* Such as "10 Gbit/s". */
gw_text cli_rate(double bytes_per_second);

/* Such as "4 ranks on 2 hosts, with links taken to be 10 Gbit/s". */
gw_text cli_job_size(const gw_topology *topology);

#endif
