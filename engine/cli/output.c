#include "cli/output.h"

#include <math.h>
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

/* Three digits, in the largest unit that leaves one before the point. `units` ends with NULL. */
static gw_text scaled(double value, double step, const char *const *units)
{
    gw_text text = {0};

    for (; value >= step - 0.5 && units[1] != NULL; units++)
        value /= step;
    gw_text_add(&text, value < 999.5 ? "%.3g %s" : "%.0f %s", value, *units);
    return text;
}

gw_text cli_bytes(double bytes)
{
    static const char *const binary[] = {"B", "KiB", "MiB", "GiB", "TiB", NULL};
    static const char *const decimal[] = {"B", "kB", "MB", "GB", "TB", NULL};
    double whole = bytes;

    while (whole >= 1024)
        whole /= 1024;
    return whole == floor(whole) ? scaled(bytes, 1024, binary) : scaled(bytes, 1000, decimal);
}

gw_text cli_seconds(double seconds)
{
    static const char *const units[] = {"us", "ms", "s", NULL};
    return scaled(seconds * 1e6, 1000, units);
}

gw_text cli_rate(double bytes_per_second)
{
    static const char *const units[] = {"bit/s", "kbit/s", "Mbit/s", "Gbit/s", "Tbit/s", NULL};
    return scaled(8 * bytes_per_second, 1000, units);
}

gw_text cli_job_size(const gw_topology *topology)
{
    gw_text text = {0};

    gw_text_add(&text, "%d rank%s on %d host", topology->ranks, topology->ranks > 1 ? "s" : "",
                topology->hosts);
    if (topology->hosts > 1)
        gw_text_add(&text, "s, with links taken to be %s", cli_rate(topology->link_rate).chars);
    return text;
}
