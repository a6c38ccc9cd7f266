#include "graphs/compile/cell_pool.h"

#include <stdlib.h>

enum {
    CACHE_LINE = 64
};

static int floor_log2(size_t x)
{
    return 63 - __builtin_clzll(x);
}

size_t gw_cell_pool_round(size_t bytes)
{
    bytes = GW_MAX(bytes, CACHE_LINE);
    return gw_round_up(bytes, GW_MAX((size_t)1 << (floor_log2(bytes) - 3), CACHE_LINE));
}

static size_t class_of(size_t rounded_bytes)
{
    const int exponent = floor_log2(rounded_bytes);
    return 8 * (size_t)exponent + (rounded_bytes >> (exponent - 3) & 7);
}

bool gw_cell_pool_take(gw_cell_pool *pool, size_t rounded_bytes, uint32_t *cell)
{
    const size_t size = class_of(rounded_bytes);
    const size_t idle = pool->sizes[size].cells.count - pool->sizes[size].taken;

    if (idle == 0 || idle < pool->idle_cells || idle * rounded_bytes < pool->idle_bytes)
        return false;
    *cell = pool->sizes[size].cells.at[pool->sizes[size].taken++];
    return true;
}

bool gw_cell_pool_give(gw_cell_pool *pool, size_t rounded_bytes, uint32_t cell)
{
    return gw_array_push(&pool->sizes[class_of(rounded_bytes)].cells, cell);
}

void gw_cell_pool_free(gw_cell_pool *pool)
{
    for (size_t size = 0; size < GW_SIZE_CLASSES; size++)
        free(pool->sizes[size].cells.at);
}
