#include "graphs/collectives/stripes.h"

#include "base/array.h"
#include "base/error.h"

#include <gradweave/graph.h>

#include <stdlib.h>

/* CNTK's rule: equal shares, and one more for the first few. */
static size_t share_of(size_t blocks, size_t owners, size_t owner)
{
    return blocks / owners + (owner < blocks % owners);
}

static size_t blocks_in(const size_t *ends, size_t tensor, size_t block)
{
    return gw_divide_up(ends[tensor] - (tensor > 0 ? ends[tensor - 1] : 0), block);
}

/* Moves `position` past so many blocks, and `end` to the tensor that it is then in. */
static size_t advance(size_t position, const size_t **end, size_t block, size_t blocks)
{
    while (blocks > 0) {
        const size_t taken = GW_MIN(blocks, gw_divide_up(**end - position, block));
        position = GW_MIN(position + taken * block, **end);
        blocks -= taken;
        *end += position == **end;
    }
    return position;
}

gw_status gw_stripes_make(const size_t *ends, size_t tensors, int owners, size_t block,
                          size_t chunk, gw_stripes *stripes)
{
    const size_t count = owners > 0 ? (size_t)owners : tensors;
    const size_t per_chunk = GW_MAX(chunk / block, 1);
    const size_t *end = ends;
    size_t all = 0;
    size_t tiles = 0;

    *stripes = (gw_stripes){.count = (int)count};
    for (size_t i = 0; i < tensors; i++)
        all += blocks_in(ends, i, block);
    for (size_t s = 0; s < count; s++)
        tiles += gw_divide_up(owners > 0 ? share_of(all, count, s) : blocks_in(ends, s, block),
                              per_chunk);
    if (tiles > GW_MAX_TILES)
        return gw_fail(GW_ERR_GRAPH, "%zu chunks pass the limit of %d tiles; raise `chunk`", tiles,
                       GW_MAX_TILES);
    stripes->first_tile = gw_zeroed(count + 1, sizeof *stripes->first_tile);
    stripes->lengths = gw_zeroed(tiles, sizeof *stripes->lengths);
    if (stripes->first_tile == NULL || stripes->lengths == NULL)
        return gw_fail_memory("a tensor's stripes");

    /* Chunks of even size, so that no round is left with a sliver. */
    for (size_t s = 0, position = 0; s < count; s++) {
        const size_t blocks = owners > 0 ? share_of(all, count, s) : blocks_in(ends, s, block);
        const size_t chunks = gw_divide_up(blocks, per_chunk);
        for (size_t k = 0; k < chunks; k++) {
            const size_t start = position;
            position = advance(start, &end, block, share_of(blocks, chunks, k));
            stripes->lengths[stripes->tiles++] = position - start;
        }
        stripes->first_tile[s + 1] = stripes->tiles;
    }
    return GW_OK;
}

void gw_stripes_free(gw_stripes *stripes)
{
    free(stripes->first_tile);
    free(stripes->lengths);
}
