/* Numbers as people write them: "1e-2", "4MiB", "500 ms", "10Gbit", "1%". */
#ifndef GW_BASE_QUANTITY_H
#define GW_BASE_QUANTITY_H

#include <stdbool.h>
#include <stddef.h>

typedef enum gw_dimension {
    GW_PLAIN,
    GW_SHARE, /* also a percentage or a fraction */
    GW_BYTES,
    GW_SECONDS,
    GW_BYTES_PER_SECOND
} gw_dimension;

/* Reads all of `text` as a finite decimal number, with one of the dimension's units. */
bool gw_quantity_parse(const char *text, gw_dimension dimension, double *value);

bool gw_quantity_is_unit(const char *word, gw_dimension dimension);

/* Reads all of `text` as dimensions, such as "64x3x7x7" or "(64, 3, 7, 7)". */
bool gw_dimensions_parse(const char *text, size_t *rows, size_t *columns);

#endif
