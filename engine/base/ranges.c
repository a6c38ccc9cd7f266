#include "base/ranges.h"

#include <string.h>

bool gw_ranges_take(gw_ranges *ranges, gw_range all, size_t count, size_t *first)
{
    size_t free_from = all.first;
    size_t place = 0;

    for (; place < ranges->count && ranges->at[place].first - free_from < count; place++)
        free_from = ranges->at[place].first + ranges->at[place].count;
    if (count > all.first + all.count - free_from || !gw_array_reserve(ranges, 1))
        return false;

    gw_range *range = &ranges->at[place];
    memmove(range + 1, range, (ranges->count++ - place) * sizeof *range);
    *range = (gw_range){*first = free_from, count};
    return true;
}

size_t gw_ranges_return(gw_ranges *ranges, size_t first)
{
    for (size_t place = 0; place < ranges->count; place++) {
        gw_range *range = &ranges->at[place];
        const size_t count = range->count;
        if (range->first == first) {
            memmove(range, range + 1, (--ranges->count - place) * sizeof *range);
            return count;
        }
    }
    return 0;
}
