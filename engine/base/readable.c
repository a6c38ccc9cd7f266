#include "base/readable.h"

#include <math.h>

/* Three digits, in the largest unit that leaves one before the point. `units` ends with NULL. */
static gw_text scaled(double value, double step, const char *const *units)
{
    gw_text text = {0};

    for (; value >= step - 0.5 && units[1] != NULL; units++)
        value /= step;
    gw_text_add(&text, value < 999.5 ? "%.3g %s" : "%.0f %s", value, *units);
    return text;
}

gw_text gw_readable_bytes(double bytes)
{
    static const char *const binary[] = {"B", "KiB", "MiB", "GiB", "TiB", NULL};
    static const char *const decimal[] = {"B", "kB", "MB", "GB", "TB", NULL};
    double whole = bytes;

    while (whole >= 1024)
        whole /= 1024;
    return whole == floor(whole) ? scaled(bytes, 1024, binary) : scaled(bytes, 1000, decimal);
}

gw_text gw_readable_seconds(double seconds)
{
    static const char *const units[] = {"us", "ms", "s", NULL};
    return scaled(seconds * 1e6, 1000, units);
}

gw_text gw_readable_rate(double bytes_per_second)
{
    static const char *const units[] = {"bit/s", "kbit/s", "Mbit/s", "Gbit/s", "Tbit/s", NULL};
    return scaled(8 * bytes_per_second, 1000, units);
}
