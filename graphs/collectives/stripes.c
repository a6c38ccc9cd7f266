#include "graphs/collectives/stripes.h"

#include "base/array.h"
#include "base/error.h"

#include <gradweave/graph.h>

#include <stdlib.h>

size_t gw_stripe_start(size_t blocks, int owners, int owner)
{
    return (size_t)owner * (blocks / (size_t)owners) +
           GW_MIN((size_t)owner, blocks % (size_t)owners);
}

size_t gw_stripe_length(size_t count, size_t block, int owners, int owner)
{
    const size_t blocks = gw_divide_up(count, block);
    return GW_MIN(gw_stripe_start(blocks, owners, owner + 1) * block, count) -
           GW_MIN(gw_stripe_start(blocks, owners, owner) * block, count);
}

static size_t chunks_in(size_t size, size_t block, size_t chunk)
{
    return gw_divide_up(gw_divide_up(size, block), GW_MAX(chunk / block, 1));
}

gw_status gw_stripes_make(const size_t *sizes, int count, size_t block, size_t chunk,
                          gw_stripes *stripes)
{
    size_t tiles = 0;

    *stripes = (gw_stripes){.count = count};
    for (int stripe = 0; stripe < count; stripe++)
        tiles += chunks_in(sizes[stripe], block, chunk);
    if (tiles > GW_MAX_TILES)
        return gw_fail(GW_ERR_GRAPH, "%zu chunks pass the limit of %d tiles; raise `chunk`", tiles,
                       GW_MAX_TILES);
    stripes->first_tile = gw_zeroed((size_t)count + 1, sizeof *stripes->first_tile);
    stripes->lengths = gw_zeroed(tiles, sizeof *stripes->lengths);
    if (stripes->first_tile == NULL || stripes->lengths == NULL)
        return gw_fail_memory("a tensor's stripes");

    /* Chunks of even size, so that no round is left with a sliver. */
    for (int stripe = 0; stripe < count; stripe++) {
        const int chunks = (int)chunks_in(sizes[stripe], block, chunk);
        for (int k = 0; k < chunks; k++)
            stripes->lengths[stripes->tiles++] = gw_stripe_length(sizes[stripe], block, chunks, k);
        stripes->first_tile[stripe + 1] = stripes->tiles;
        stripes->rounds = GW_MAX(stripes->rounds, chunks);
    }
    return GW_OK;
}

void gw_stripes_free(gw_stripes *stripes)
{
    free(stripes->first_tile);
    free(stripes->lengths);
}
