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
    size_t page = GW_HUGE_PAGE;

    while (page > SMALLEST_PAGE && page > limit / PAGES_IN_A_LIMIT)
        page /= 2;
    *shard = (gw_shard){.kernels = kernels,
                        .heap = heap,
                        .options = options,
                        .optimizer = optimizer,
                        .limit = limit,
                        .lock = PTHREAD_MUTEX_INITIALIZER,
                        .rows = gw_store_make(dim, optimizer.state_dim, page, heap),
                        .candidates = gw_store_make(0, 1, page, heap),
                        .change = {.merged = {.region = {heap}}, .region = {heap}}};
}

static void free_change(gw_change *c)
{
    gw_region_free(&c->region);
    gw_region_free(&c->split.region);
    gw_workspace_free(&c->work);
    gw_region_free(&c->merged.region);
}

void gw_shard_free(gw_shard *shard)
{
    gw_store_clear(&shard->rows);
    gw_store_clear(&shard->candidates);
    free_change(&shard->change);
}

void gw_shard_set_optimizer(gw_shard *shard, gw_optimizer optimizer)
{
    gw_store_clear(&shard->rows);
    shard->rows = gw_store_make(shard->rows.dim, optimizer.state_dim, shard->rows.index.page_bytes,
                                shard->heap);
    shard->optimizer = optimizer;
}

size_t gw_shard_bytes(const gw_shard *shard)
{
    return gw_store_bytes(&shard->rows) + gw_store_bytes(&shard->candidates);
}

/* Takes or frees memory, so that the stores can hold this many more keys within the limit. */
static gw_status fit(gw_shard *shard, size_t more_rows, size_t more_candidates)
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

gw_status gw_shard_prepare(gw_shard *shard, gw_senders senders, double lr)
{
    const gw_change *c = &shard->change;

    GW_TRY(shard->kernels->prepare(shard, senders, lr));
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

void gw_shard_end(gw_shard *shard, bool commit)
{
    gw_change *c = &shard->change;

    if (commit) {
        pthread_mutex_lock(&shard->lock);
        shard->kernels->commit(shard);
        shard->pushes += c->kind == GW_CHANGE_PUSH;
        pthread_mutex_unlock(&shard->lock);
    }
    /* Fitting no more keys only frees memory, so it cannot fail. */
    fit(shard, 0, 0);
    if (c->kind != GW_CHANGE_PUSH &&
        c->region.bytes + c->split.region.bytes + c->merged.region.bytes > KEPT_BYTES)
        free_change(c);
}
