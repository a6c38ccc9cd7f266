#include "base/quantity.h"

#include "base/array.h"
#include "base/text.h"

#include <math.h>
#include <string.h>

typedef struct unit {
    gw_dimension dimension;
    const char *names[5];
    double factor;
} unit;

/* A rate has no bare form: bits and bytes are too easily confused. */
static const unit units[] = {
    {GW_PLAIN, {""}, 1},
    {GW_BYTES, {"", "B", "byte", "bytes"}, 1},
    {GW_BYTES, {"kB"}, 1e3},
    {GW_BYTES, {"MB"}, 1e6},
    {GW_BYTES, {"GB"}, 1e9},
    {GW_BYTES, {"TB"}, 1e12},
    {GW_BYTES, {"KiB", "K"}, 0x1p10},
    {GW_BYTES, {"MiB", "M"}, 0x1p20},
    {GW_BYTES, {"GiB", "G"}, 0x1p30},
    {GW_BYTES, {"TiB", "T"}, 0x1p40},
    {GW_SECONDS, {"us", "\xc2\xb5s"}, 1e-6},
    {GW_SECONDS, {"ms", "msec"}, 1e-3},
    {GW_SECONDS, {"", "s", "sec", "second", "seconds"}, 1},
    {GW_SECONDS, {"m", "min", "minute", "minutes"}, 60},
    {GW_SECONDS, {"h", "hour", "hours"}, 3600},
    {GW_BYTES_PER_SECOND, {"kbit", "kbit/s", "kbps"}, 1e3 / 8},
    {GW_BYTES_PER_SECOND, {"Mbit", "Mbit/s", "Mbps"}, 1e6 / 8},
    {GW_BYTES_PER_SECOND, {"Gbit", "Gbit/s", "Gbps"}, 1e9 / 8},
    {GW_BYTES_PER_SECOND, {"Tbit", "Tbit/s", "Tbps"}, 1e12 / 8},
};

static const unit *find_unit(const char *word, gw_dimension dimension)
{
    for (const unit *u = units; u < units + GW_LENGTH(units); u++)
        for (size_t i = 0; i < GW_LENGTH(u->names) && u->names[i] != NULL; i++)
            if (u->dimension == dimension && gw_text_same(word, u->names[i]))
                return u;
    return NULL;
}

bool gw_quantity_is_unit(const char *word, gw_dimension dimension)
{
    return word[0] != '\0' && find_unit(word, dimension) != NULL;
}

bool gw_quantity_parse(const char *text, gw_dimension dimension, double *value)
{
    char *end;
    const double number = gw_text_to_number(text, &end);

    /* strtod() also takes "nan", "inf" and hexadecimal. */
    if (end == text || strspn(text, "+-0123456789.eE") < (size_t)(end - text))
        return false;
    const unit *u = find_unit(end + strspn(end, " "), dimension);
    if (u == NULL || !isfinite(number * u->factor))
        return false;
    /* "1.1MiB" is a size, but "4.096" is a thousands separator or a unit left out. */
    *value =
        dimension == GW_BYTES && u->factor > 1 ? round(number * u->factor) : number * u->factor;
    return true;
}
