/* Handing out ranges of numbers, such as tags or offsets. The lowest that fits is taken. */
#ifndef GW_BASE_RANGES_H
#define GW_BASE_RANGES_H

#include "base/array.h"

typedef struct gw_range {
    size_t first, count;
} gw_range;

/* Those in use, ascending. Zeroed, there are none. */
typedef GW_ARRAY(gw_range) gw_ranges;

/* Takes `count` free numbers of `all`. False if they do not fit, or if memory runs out. */
bool gw_ranges_take(gw_ranges *ranges, gw_range all, size_t count, size_t *first);

/* Returns how many numbers that frees. */
size_t gw_ranges_return(gw_ranges *ranges, size_t first);

#endif
