/* A shard's memory, and reading it. */
#include "codelets/table_shard.h"

#include "codelets/table_key.h"

#include <string.h>

enum {
    SMALLEST_PAGE = 512,
    PAGES_IN_A_LIMIT = 64,
    LOOKUP_BLOCK = 2048
};

void gw_shard_init(gw_shard *shard, size_t dim, const gw_options *options, gw_optimizer optimizer)
{
    const size_t limit = options->memory != 0 ? options->memory : SIZE_MAX;
    size_t page = GW_HUGE_PAGE;

    while (page > SMALLEST_PAGE && page > limit / PAGES_IN_A_LIMIT)
        page /= 2;
    *shard = (gw_shard){.options = options,
                        .optimizer = optimizer,
                        .limit = limit,
                        .lock = PTHREAD_MUTEX_INITIALIZER,
                        .rows = gw_store_make(dim, optimizer.state_dim, page),
                        .candidates = gw_store_make(0, 1, page)};
}

void gw_shard_free(gw_shard *shard)
{
    gw_store_clear(&shard->rows);
    gw_store_clear(&shard->candidates);
    gw_room_free(&shard->change.room);
    gw_batch_free(&shard->change.merged);
}

void gw_shard_set_optimizer(gw_shard *shard, gw_optimizer optimizer)
{
    gw_store_clear(&shard->rows);
    shard->rows = gw_store_make(shard->rows.dim, optimizer.state_dim, shard->rows.index.page_bytes);
    shard->optimizer = optimizer;
}

size_t gw_shard_bytes(const gw_shard *shard)
{
    return gw_store_bytes(&shard->rows) + gw_store_bytes(&shard->candidates);
}

gw_status gw_shard_fit(gw_shard *shard, size_t more_rows, size_t more_candidates)
{
    const size_t rows = shard->rows.count + more_rows;
    const size_t candidates = shard->candidates.count + more_candidates;
    const size_t least = gw_store_least_bytes(&shard->rows, rows) +
                         gw_store_least_bytes(&shard->candidates, candidates);

    if (GW_MAX(rows, candidates) > GW_MOST_SLOTS)
        return gw_fail(GW_ERR_MEMORY, "a shard holds at most %u keys", GW_MOST_SLOTS);
    if (least > shard->limit)
        return gw_fail(GW_ERR_MEMORY,
                       "with %zu new keys, the shard would need %zu bytes, but its memory limit "
                       "leaves it %zu",
                       more_rows + more_candidates, least, shard->limit);

    const size_t spare = (shard->limit - least) / 2;
    pthread_mutex_lock(&shard->lock);
    gw_store_trim(&shard->rows, rows, spare);
    gw_store_trim(&shard->candidates, candidates, spare);
    const bool ok = gw_store_reserve(&shard->rows, rows, spare) &&
                    gw_store_reserve(&shard->candidates, candidates, spare);
    shard->peak_bytes = GW_MAX(shard->peak_bytes, gw_shard_bytes(shard));
    pthread_mutex_unlock(&shard->lock);
    return ok ? GW_OK : gw_fail(GW_ERR_MEMORY, "out of memory for a shard of %zu bytes", least);
}

void gw_shard_initial_row(const gw_shard *shard, uint64_t key, float *row)
{
    if (shard->options->init == GW_INIT_ZERO)
        memset(row, 0, shard->rows.dim * sizeof *row);
    else
        gw_key_random_row(key, shard->options->seed, shard->rows.dim, row);
}

void gw_shard_look_up(gw_shard *shard, const uint64_t *keys, size_t count, float *rows)
{
    const gw_store *store = &shard->rows;
    uint32_t slots[LOOKUP_BLOCK];

    pthread_mutex_lock(&shard->lock);
    for (size_t block; (block = GW_MIN(count, LOOKUP_BLOCK)) > 0; keys += block, count -= block) {
        gw_store_find(store, keys, block, slots);
        for (size_t i = 0; i < block; i++, rows += store->dim) {
            if (i + GW_AHEAD < block && slots[i + GW_AHEAD] != GW_NO_SLOT)
                gw_prefetch_row(gw_store_at(store, slots[i + GW_AHEAD]).rows, store->dim);
            if (slots[i] != GW_NO_SLOT)
                memcpy(rows, gw_store_at(store, slots[i]).rows, store->dim * sizeof *rows);
            else
                gw_shard_initial_row(shard, keys[i], rows);
        }
    }
    pthread_mutex_unlock(&shard->lock);
}
