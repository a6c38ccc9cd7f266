/* Dead temporaries' cells, waiting to be used again. */
#ifndef GW_GRAPHS_COMPILE_CELL_POOL_H
#define GW_GRAPHS_COMPILE_CELL_POOL_H

#include "base/array.h"

#include <stdint.h>

enum {
    GW_SIZE_CLASSES = 8 * 32
};

/* A cell is reused, oldest first, only while enough others of its size lie idle. */
typedef struct gw_cell_pool {
    size_t idle_cells, idle_bytes; /* how much is enough */
    struct {
        GW_ARRAY(uint32_t) cells;
        size_t taken;
    } sizes[GW_SIZE_CLASSES];
} gw_cell_pool;

/* The size of a cell for `bytes`: at most an eighth more, so that near sizes share cells. */
size_t gw_cell_pool_round(size_t bytes);

bool gw_cell_pool_take(gw_cell_pool *pool, size_t rounded_bytes, uint32_t *cell);
bool gw_cell_pool_give(gw_cell_pool *pool, size_t rounded_bytes, uint32_t cell);
void gw_cell_pool_free(gw_cell_pool *pool);

#endif
