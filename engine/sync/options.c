#include "sync/options.h"

gw_status gw_sync_check_options(const gw_sync *sync)
{
    uint64_t unused = gw_options_unused(&sync->options);

    for (size_t i = 0; i < sync->buckets.count; i++)
        unused &= gw_options_unused(&sync->buckets.at[i].options);
    return gw_options_refuse_unused(unused, "any tensor of the sync");
}
