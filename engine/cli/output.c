#include "cli/output.h"

#include <stdio.h>

gw_status cli_print_json(json_t *value)
{
    if (value == NULL)
        return gw_fail(GW_ERR_SYSTEM, "the result cannot be written as JSON");
    json_dumpf(value, stdout, JSON_INDENT(2) | JSON_REAL_PRECISION(9));
    putchar('\n');
    json_decref(value);
    return GW_OK;
}

gw_text cli_job_size(const gw_topology *topology)
{
    gw_text text = {0};

    gw_text_add(&text, "%d rank%s on %d host", topology->ranks, topology->ranks > 1 ? "s" : "",
                topology->hosts);
    if (topology->hosts > 1)
        gw_text_add(&text, "s, with links taken to be %s",
                    gw_readable_rate(topology->link_rate).chars);
    return text;
}
