#include "graphs/ir/places.h"

#include <stdlib.h>

static uint64_t key_of(const gw_places *places, gw_ref ref)
{
    return (uint64_t)ref.rank << 32 | (places->first_tile[ref.buffer - 1] + (uint32_t)ref.tile);
}

/* Returns 0 if there is no room. */
static uint32_t take_place(gw_places *places, gw_ref ref)
{
    if (ref.buffer == GW_TEMPORARIES)
        return (uint32_t)ref.tile + 1;

    uint32_t *place = gw_map_at(&places->of_tile, key_of(places, ref));
    if (place == NULL || places->count == UINT32_MAX)
        return 0;
    if (*place == 0)
        *place = places->count++;
    return *place;
}

gw_status gw_places_make(const gw_graph *graph, gw_places *places)
{
    *places = (gw_places){
        .count = (uint32_t)graph->temporaries.count + 1,
        .of_operand = gw_zeroed(graph->operands.count, sizeof *places->of_operand),
        .first_tile = gw_zeroed(graph->buffers.count, sizeof *places->first_tile),
    };
    bool ok = places->of_operand != NULL && places->first_tile != NULL;

    for (size_t i = 1; ok && i < graph->buffers.count; i++)
        places->first_tile[i] = places->first_tile[i - 1] + graph->buffers.at[i - 1].tiles;
    for (size_t i = 0; ok && i < graph->operands.count; i++) {
        places->of_operand[i] = take_place(places, graph->operands.at[i].tile);
        ok = places->of_operand[i] != 0;
    }
    return ok ? GW_OK : gw_fail_memory("the index of the graph's tiles");
}

void gw_places_free(gw_places *places)
{
    free(places->of_operand);
    free(places->first_tile);
    free(places->of_tile.entries);
    *places = (gw_places){0};
}

uint32_t gw_places_find(const gw_places *places, gw_ref tile)
{
    return gw_map_get(&places->of_tile, key_of(places, tile));
}
