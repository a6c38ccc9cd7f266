#include "graphs/stripes.h"

#include "base/array.h"
#include "base/error.h"

#include <gradweave/graph.h>

#include <stdlib.h>

size_t gw_stripe_start(size_t blocks, int owners, int owner)
{
    return (size_t)owner * (blocks / (size_t)owners) +
           GW_MIN((size_t)owner, blocks % (size_t)owners);
}

gw_status gw_stripes_make(size_t count, size_t block, size_t chunk, int owners, gw_stripes *stripes)
{
    const size_t blocks = gw_divide_up(count, block);
    const size_t rounds =
        gw_divide_up(gw_stripe_start(blocks, owners, 1), GW_MAX(chunk / block, 1));
    const size_t most = GW_MIN(blocks, rounds * (size_t)owners);

    *stripes = (gw_stripes){.owners = owners, .rounds = (int)rounds};
    if (most > GW_MAX_TILES)
        return gw_fail(GW_ERR_GRAPH, "%zu chunks pass the limit of %d tiles; raise `chunk`", most,
                       GW_MAX_TILES);
    stripes->first_tile = gw_zeroed((size_t)owners + 1, sizeof *stripes->first_tile);
    stripes->lengths = gw_zeroed(most, sizeof *stripes->lengths);
    if (stripes->first_tile == NULL || stripes->lengths == NULL)
        return gw_fail_memory("a tensor's stripes");

    /* Chunks of even size, so that no round is left with a sliver. */
    for (int owner = 0; owner < owners; owner++) {
        const size_t first = gw_stripe_start(blocks, owners, owner);
        const size_t own = gw_stripe_start(blocks, owners, owner + 1) - first;
        const int chunks = (int)GW_MIN(own, rounds);
        for (int k = 0; k < chunks; k++) {
            const size_t from = (first + gw_stripe_start(own, chunks, k)) * block;
            const size_t to = (first + gw_stripe_start(own, chunks, k + 1)) * block;
            stripes->lengths[stripes->tiles++] = GW_MIN(to, count) - from;
        }
        stripes->first_tile[owner + 1] = stripes->tiles;
    }
    return GW_OK;
}

void gw_stripes_free(gw_stripes *stripes)
{
    free(stripes->first_tile);
    free(stripes->lengths);
}
