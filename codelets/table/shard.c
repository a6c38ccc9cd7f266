/* What shards have in common, wherever they are: their limit, and the course of a change. */
#include "codelets/table/shard.h"

#include "codelets/table/wire.h"

#include <inttypes.h>

enum {
    SMALLEST_PAGE = 512,
    PAGES_IN_A_LIMIT = 64,
    /* Unlike pushes, other changes are rare and may be huge, so they keep no more than this. */
    KEPT_BYTES = 32 << 20
};

void gw_shard_init(gw_shard *shard, const gw_shard_kernels *kernels, gw_heap *heap, size_t dim,
                   const gw_options *options, gw_optimizer optimizer)
{
    const size_t limit = options->memory != 0 ? options->memory : SIZE_MAX;
    const bool evicts = options->capacity > 0;
    size_t page = GW_HUGE_PAGE;

    while (page > SMALLEST_PAGE && page > limit / PAGES_IN_A_LIMIT)
        page /= 2;
    *shard = (gw_shard){.kernels = kernels,
                        .heap = heap,
                        .options = options,
                        .optimizer = optimizer,
                        .limit = limit,
                        .capacity = options->capacity,
                        .lock = PTHREAD_MUTEX_INITIALIZER,
                        .rows = gw_store_make(dim, optimizer.state_dim, evicts, page, heap),
                        .candidates = gw_store_make(0, 1, evicts, page, heap),
                        .recency = {gw_recency_make(page), gw_recency_make(page)},
                        .change = {.merged = {.region = {heap}}, .region = {heap}}};
}

static void free_change(gw_shard *shard)
{
    gw_change *c = &shard->change;

    gw_region_free(&c->region);
    gw_region_free(&c->split.region);
    gw_workspace_free(&c->work);
    gw_region_free(&c->merged.region);
    for (int i = 0; i < GW_STORES; i++)
        gw_region_free(&shard->recency[i].region);
}

void gw_shard_free(gw_shard *shard)
{
    gw_store_clear(&shard->rows);
    gw_store_clear(&shard->candidates);
    for (int i = 0; i < GW_STORES; i++)
        gw_store_clear(&shard->recency[i].store);
    free_change(shard);
}

void gw_shard_set_optimizer(gw_shard *shard, gw_optimizer optimizer)
{
    gw_store_clear(&shard->rows);
    shard->rows = gw_store_make(shard->rows.dim, optimizer.state_dim, shard->rows.churns,
                                shard->rows.index.page_bytes, shard->heap);
    shard->optimizer = optimizer;
}

size_t gw_shard_bytes(const gw_shard *shard)
{
    return gw_store_bytes(&shard->rows) + gw_store_bytes(&shard->candidates) +
           gw_store_bytes(&shard->recency[GW_ROWS].store) +
           gw_store_bytes(&shard->recency[GW_CANDIDATES].store);
}

/* Takes or frees memory, so that the stores can hold this many more keys within the limit. */
static gw_status fit(gw_shard *shard, size_t more_rows, size_t more_candidates)
{
    gw_store *const stores[] = {&shard->rows, &shard->candidates, &shard->recency[GW_ROWS].store,
                                &shard->recency[GW_CANDIDATES].store};
    const size_t used = shard->capacity > 0 ? GW_LENGTH(stores) : GW_STORES;
    const size_t keys[GW_STORES] = {shard->rows.count + more_rows,
                                    shard->candidates.count + more_candidates};
    size_t least = 0;
    bool ok = true;

    for (size_t i = 0; i < used; i++)
        least += gw_store_least_bytes(stores[i], keys[i % GW_STORES]);
    if (GW_MAX(keys[GW_ROWS], keys[GW_CANDIDATES]) > GW_MOST_SLOTS)
        return gw_fail(GW_ERR_MEMORY, "a shard holds at most %u keys", GW_MOST_SLOTS);
    if (least > shard->limit)
        return gw_fail(GW_ERR_MEMORY,
                       "with %zu new keys, the shard would need %zu bytes, but its memory limit "
                       "leaves it %zu",
                       more_rows + more_candidates, least, shard->limit);

    const size_t spare = (shard->limit - least) / used;
    pthread_mutex_lock(&shard->lock);
    for (size_t i = 0; i < used; i++)
        gw_store_trim(stores[i], keys[i % GW_STORES], spare);
    for (size_t i = 0; ok && i < used; i++)
        ok = gw_store_reserve(stores[i], keys[i % GW_STORES], spare);
    shard->peak_bytes = GW_MAX(shard->peak_bytes, gw_shard_bytes(shard));
    pthread_mutex_unlock(&shard->lock);
    return ok ? GW_OK : gw_fail(GW_ERR_MEMORY, "out of memory for a shard of %zu bytes", least);
}

void gw_shard_look_up(gw_shard *shard, const gw_lookup *lookups, size_t ranks)
{
    pthread_mutex_lock(&shard->lock);
    shard->kernels->look_up(shard, lookups, ranks);
    pthread_mutex_unlock(&shard->lock);
}

gw_status gw_shard_begin(gw_shard *shard, gw_change_kind kind, size_t width, size_t count)
{
    gw_change *c = &shard->change;
    const bool push = kind == GW_CHANGE_PUSH;
    const size_t key_bytes = count * sizeof(uint64_t);
    const size_t slot_bytes = count * sizeof(uint32_t);
    const size_t value_bytes = count * width * sizeof(float);
    const size_t state_bytes = push ? count * shard->rows.state_dim * sizeof(float) : 0;
    const size_t block_bytes = (GW_BLOCK_FLOATS + width) * sizeof(float);
    const size_t code_bytes = push ? count * gw_wire_bytes(shard->options->codec, width) : 0;
    const size_t sum_bytes = shard->heap != NULL ? GW_MAX(value_bytes, code_bytes) : block_bytes;

    *c = (gw_change){kind,
                     width,
                     count,
                     .split = c->split,
                     .work = c->work,
                     .merged = c->merged,
                     .region = c->region};
    if (count > GW_MOST_BATCH_KEYS)
        return gw_fail(GW_ERR_ARGUMENT, "one call sends a shard %zu keys, but the most is %zu",
                       count, GW_MOST_BATCH_KEYS);
    if (!gw_region_divide(&c->region, {&c->keys, key_bytes}, {&c->values, value_bytes},
                          {&c->stored.slots, slot_bytes}, {&c->counted.keys, key_bytes},
                          {&c->counted.slots, slot_bytes}, {&c->state, state_bytes},
                          {&c->sums, sum_bytes}))
        return gw_fail_memory("the keys that a shard was sent");
    c->stored.keys = c->keys; /* which are spent once they are merged */
    return GW_OK;
}

/* Tells each store's recency what the kernels will do to that store. */
static gw_status prepare_recency(gw_shard *shard)
{
    const gw_change *c = &shard->change;
    const gw_keys none = {0}, sent = {shard->heap, c->keys, c->count};
    const gw_keys stored = {shard->heap, c->stored.keys, c->stored.count};
    const gw_keys counted = {shard->heap, c->counted.keys, c->counted.count};
    gw_recency *rows = &shard->recency[GW_ROWS], *candidates = &shard->recency[GW_CANDIDATES];

    if (c->kind == GW_CHANGE_ERASE) {
        GW_TRY(gw_recency_prepare(rows, none, sent));
        return gw_recency_prepare(candidates, none, sent);
    }
    if (c->kind == GW_CHANGE_INSERT_COUNTS) {
        GW_TRY(gw_recency_prepare(rows, none, none));
        return gw_recency_prepare(candidates, stored, none);
    }
    GW_TRY(gw_recency_prepare(rows, stored, none));
    return gw_recency_prepare(candidates, counted, c->stored.missing > 0 ? stored : none);
}

static gw_status set_times(gw_shard *shard)
{
    const gw_change *c = &shard->change;
    const size_t bytes = c->count * sizeof(uint64_t);
    GW_AUTOFREE uint64_t *keys = gw_zeroed(2, bytes);

    if (keys == NULL)
        return gw_fail_memory("the times of keys");
    if (c->count == 0)
        return GW_OK;
    uint64_t *times = keys + c->count;
    gw_heap_copy(shard->heap, keys, c->keys, bytes);
    gw_heap_copy(shard->heap, times, c->values, bytes);
    for (size_t k = 0; k < c->count; k++)
        if (times[k] > shard->clock)
            return gw_fail(GW_ERR_ARGUMENT, "the time of key %" PRIu64 " is past the clock",
                           keys[k]);
    for (int i = 0; i < GW_STORES; i++)
        gw_recency_set_times(&shard->recency[i], keys, c->count, times);
    return GW_OK;
}

gw_status gw_shard_prepare(gw_shard *shard, gw_senders senders, double lr)
{
    const gw_change *c = &shard->change;

    GW_TRY(c->kind == GW_CHANGE_INSERT_TIMES ? set_times(shard)
                                             : shard->kernels->prepare(shard, senders, lr));
    if (shard->capacity > 0)
        GW_TRY(prepare_recency(shard));
    return c->kind == GW_CHANGE_INSERT_COUNTS ? fit(shard, 0, c->stored.missing)
                                              : fit(shard, c->stored.missing, c->counted.missing);
}

gw_status gw_shard_refuse(const gw_shard *shard, gw_flaw flaw, uint64_t key, gw_senders senders,
                          size_t place)
{
    const size_t rank = gw_count_up_to(senders.starts, senders.ranks, place) - 1;

    if (flaw == GW_FLAW_SENT && shard->change.kind != GW_CHANGE_PUSH)
        return gw_fail(GW_ERR_NONFINITE,
                       "the row of key %" PRIu64 " from rank %zu holds a NaN or an infinity", key,
                       rank);
    if (flaw == GW_FLAW_SENT)
        return gw_fail(GW_ERR_NONFINITE,
                       "the gradients of key %" PRIu64 " from rank %zu hold a NaN or an infinity, "
                       "or overflow when summed%s",
                       key, rank, shard->options->codec != GW_CODEC_NONE ? " and coded" : "");
    if (flaw == GW_FLAW_SUM)
        return gw_fail(GW_ERR_NONFINITE,
                       "the gradients of key %" PRIu64 " overflow when summed over the ranks", key);
    return gw_fail(GW_ERR_NONFINITE,
                   "the optimizer would leave a NaN or an infinity in the %s of key %" PRIu64,
                   flaw == GW_FLAW_ROW ? "row" : "state", key);
}

gw_status gw_shard_optimize(const gw_shard *shard, const gw_table_update *update)
{
    const gw_optimizer *optimizer = &shard->optimizer;
    const int result = update->count > 0 ? optimizer->function(update, optimizer->context) : 0;
    return result == 0 ? GW_OK : gw_fail(GW_ERR_KERNEL, "the optimizer returned %d", result);
}

/* Returns how many keys the store has lost. */
static size_t evict(gw_shard *shard, gw_store *store, gw_recency *recency)
{
    uint64_t keys[GW_EVICTED_BLOCK];

    for (size_t left = recency->victims, block; left > 0; left -= block) {
        block = GW_MIN(left, GW_LENGTH(keys));
        gw_recency_pop(recency, keys, block);
        shard->kernels->evict(shard, store, keys, block);
    }
    return recency->victims;
}

void gw_shard_end(gw_shard *shard, bool commit)
{
    gw_change *c = &shard->change;
    const bool push = c->kind == GW_CHANGE_PUSH;
    size_t rows = 0, candidates = 0; /* that are evicted */

    if (commit && shard->capacity > 0) {
        shard->clock += push || c->kind == GW_CHANGE_INSERT;
        for (int i = 0; i < GW_STORES; i++)
            gw_recency_commit(&shard->recency[i], shard->clock);
    }
    if (commit) {
        pthread_mutex_lock(&shard->lock);
        if (c->kind != GW_CHANGE_INSERT_TIMES)
            shard->kernels->commit(shard);
        shard->pushes += push;
        shard->evicted += rows = evict(shard, &shard->rows, &shard->recency[GW_ROWS]);
        candidates = evict(shard, &shard->candidates, &shard->recency[GW_CANDIDATES]);
        pthread_mutex_unlock(&shard->lock);
    }
    for (int i = 0; i < GW_STORES; i++)
        gw_recency_end(&shard->recency[i]);

    /*
     * The next push is likely to need the room of this one's victims. Fitting no more keys than
     * there were only frees memory, so it cannot fail.
     */
    fit(shard, push ? rows : 0, push ? candidates : 0);
    if (!push && c->region.bytes + c->split.region.bytes + c->merged.region.bytes > KEPT_BYTES)
        free_change(shard);
}
