#include "graphs/ir/tile_ids.h"

#include <stdlib.h>

static uint64_t key_of(const gw_tile_ids *ids, gw_ref ref)
{
    const size_t first = ids->graph->buffers.at[ref.buffer - 1].tiles_before;
    return (uint64_t)ref.rank << 32 | (first + (size_t)ref.tile);
}

/* Returns 0 if there is no room. */
static uint32_t take_id(gw_tile_ids *ids, gw_ref ref)
{
    if (ref.buffer == GW_TEMPORARIES)
        return (uint32_t)ref.tile + 1;

    uint32_t *id = gw_map_at(&ids->of_tile, key_of(ids, ref));
    if (id == NULL || ids->count == UINT32_MAX)
        return 0;
    if (*id == 0)
        *id = ids->count++;
    return *id;
}

gw_status gw_tile_ids_make(const gw_graph *graph, gw_tile_ids *ids)
{
    *ids = (gw_tile_ids){
        .count = (uint32_t)graph->temporaries.count + 1,
        .of_operand = gw_zeroed(graph->operands.count, sizeof *ids->of_operand),
        .graph = graph,
    };
    bool ok = ids->of_operand != NULL;

    for (size_t i = 0; ok && i < graph->operands.count; i++) {
        ids->of_operand[i] = take_id(ids, graph->operands.at[i].tile);
        ok = ids->of_operand[i] != 0;
    }
    return ok ? GW_OK : gw_fail_memory("the index of the graph's tiles");
}

void gw_tile_ids_free(gw_tile_ids *ids)
{
    free(ids->of_operand);
    free(ids->of_tile.entries);
}

uint32_t gw_tile_ids_find(const gw_tile_ids *ids, gw_ref tile)
{
    return gw_map_get(&ids->of_tile, key_of(ids, tile));
}
