/* The two phases of a change to a shard. */
#include "codelets/table_shard.h"

#include "codelets/values.h"

#include <inttypes.h>
#include <string.h>

enum {
    /* So few that the next block arrives from memory while this one is worked on. */
    BLOCK_FLOATS = 512,
    /* Unlike pushes, other changes are rare and may be huge, so they keep no more than this. */
    KEPT_BYTES = 32 << 20
};

/* Who sent the change. */
typedef struct origin {
    const size_t *senders;
    size_t ranks;
} origin;

static size_t block_of(size_t dim)
{
    return gw_divide_up(BLOCK_FLOATS, dim);
}

gw_status gw_shard_begin(gw_shard *shard, gw_change_kind kind, size_t width, size_t count)
{
    gw_change *c = &shard->change;
    const bool push = kind == GW_CHANGE_PUSH;
    const size_t key_bytes = count * sizeof(uint64_t);
    const size_t slot_bytes = count * sizeof(uint32_t);
    const size_t value_bytes = count * width * sizeof(float);
    const size_t state_bytes = push ? count * shard->rows.state_dim * sizeof(float) : 0;
    const size_t sum_bytes = push ? block_of(width) * width * sizeof(float) : 0;

    *c = (gw_change){kind, width, count, .merged = c->merged, .room = c->room};
    if (count > GW_MOST_BATCH_KEYS)
        return gw_fail(GW_ERR_ARGUMENT, "one call sends a shard %zu keys, but the most is %zu",
                       count, GW_MOST_BATCH_KEYS);
    if (!gw_room_reset(&c->room, 7,
                       2 * key_bytes + 2 * slot_bytes + value_bytes + state_bytes + sum_bytes))
        return gw_fail_memory("the keys that a shard was sent");
    c->keys = gw_room_take(&c->room, key_bytes);
    c->values = gw_room_take(&c->room, value_bytes);
    c->stored.keys = c->keys; /* which are spent once they are merged */
    c->stored.slots = gw_room_take(&c->room, slot_bytes);
    c->counted.keys = gw_room_take(&c->room, key_bytes);
    c->counted.slots = gw_room_take(&c->room, slot_bytes);
    c->state = gw_room_take(&c->room, state_bytes);
    c->sums = gw_room_take(&c->room, sum_bytes);
    return GW_OK;
}

/* Preparing */

/* The first of the rows that is not finite; `count` if all are. */
static size_t first_nonfinite(const float *rows, size_t count, size_t dim)
{
    size_t k = gw_values_finite(GW_F32, count * dim, rows) ? count : 0;
    while (k < count && gw_values_finite(GW_F32, dim, rows + k * dim))
        k++;
    return k;
}

static gw_status blame_gradient(const gw_shard *shard, origin from, size_t k)
{
    const gw_change *c = &shard->change;
    const gw_batch *merged = &c->merged;

    for (size_t at = merged->starts[k]; at < merged->starts[k + 1]; at++)
        if (!gw_values_finite(GW_F32, c->width, c->values + merged->places[at] * c->width))
            return gw_fail(GW_ERR_ARGUMENT,
                           "the gradients of key %" PRIu64 " from rank %zu hold a NaN or an "
                           "infinity, or overflow when summed%s",
                           merged->keys[k],
                           gw_count_up_to(from.senders, from.ranks, merged->places[at]) - 1,
                           shard->options->codec != GW_CODEC_NONE ? " and coded" : "");
    return gw_fail(GW_ERR_ARGUMENT,
                   "the gradients of key %" PRIu64 " overflow when summed over the ranks",
                   merged->keys[k]);
}

static void claim(gw_claims *claims, uint64_t key, uint32_t slot)
{
    claims->keys[claims->count] = key;
    claims->slots[claims->count++] = slot;
    claims->missing += slot == GW_NO_SLOT;
}

/* Whether merged key `k`, which has no row, gets one now. If not, it is counted. */
static bool admit(gw_shard *shard, size_t k)
{
    gw_change *c = &shard->change;
    if (shard->options->admit == 1)
        return true;

    const uint32_t slot = c->counted.slots[k];
    const float named = slot != GW_NO_SLOT ? *gw_store_at(&shard->candidates, slot).state : 0;
    if (named + 1 >= (float)shard->options->admit)
        return true;
    claim(&c->counted, c->merged.keys[k], slot);
    return false;
}

/*
 * Copies the old row and state of a key that is to be stored. The row takes the place of a spent
 * gradient: merged keys stand as they first appeared, so none from k on was sent before place k.
 */
static void fetch(gw_shard *shard, uint64_t key, uint32_t slot)
{
    const gw_store *store = &shard->rows;
    gw_change *c = &shard->change;
    float *row = c->values + c->stored.count * store->dim;
    float *state = c->state + c->stored.count * store->state_dim;

    if (slot == GW_NO_SLOT) {
        gw_shard_initial_row(shard, key, row);
        memset(state, 0, store->state_dim * sizeof *state);
    } else {
        const gw_records old = gw_store_at(store, slot);
        memcpy(row, old.rows, store->dim * sizeof *row);
        if (store->state_dim > 0)
            memcpy(state, old.state, store->state_dim * sizeof *state);
    }
    claim(&c->stored, key, slot);
}

static void prefetch_record(const gw_store *store, const uint32_t *slots, size_t k, size_t count)
{
    if (k < count && slots[k] != GW_NO_SLOT) {
        const gw_records record = gw_store_at(store, slots[k]);
        gw_prefetch_row(record.rows, store->dim);
        gw_prefetch_row(record.state, store->state_dim);
    }
}

static gw_status optimize(const gw_optimizer *optimizer, const gw_table_update *u)
{
    const int result = u->count > 0 ? optimizer->function(u, optimizer->context) : 0;
    if (result != 0)
        return gw_fail(GW_ERR_KERNEL, "the optimizer returned %d", result);

    const size_t row = first_nonfinite(u->rows, u->count, u->dim);
    const size_t state = first_nonfinite(u->state, u->count, u->state_dim);
    if (GW_MIN(row, state) < u->count)
        return gw_fail(GW_ERR_ARGUMENT,
                       "the optimizer would leave a NaN or an infinity in the %s of key %" PRIu64,
                       row <= state ? "row" : "state", u->keys[GW_MIN(row, state)]);
    return GW_OK;
}

static gw_status push_block(gw_shard *shard, origin from, size_t first, size_t count, double lr)
{
    const gw_store *store = &shard->rows;
    gw_change *c = &shard->change;
    gw_table_update update = {.dim = store->dim,
                              .keys = c->stored.keys + c->stored.count,
                              .grads = c->sums,
                              .rows = c->values + c->stored.count * store->dim,
                              .state = c->state + c->stored.count * store->state_dim,
                              .state_dim = store->state_dim,
                              .step = shard->pushes,
                              .lr = lr};

    gw_batch_sum(&c->merged, first, count, store->dim, c->values, c->sums);
    const size_t bad = first_nonfinite(c->sums, count, store->dim);
    if (bad < count)
        return blame_gradient(shard, from, first + bad);

    for (size_t k = first; k < first + count; k++) {
        const uint32_t slot = c->stored.slots[k];
        prefetch_record(store, c->stored.slots, k + GW_AHEAD, c->merged.count);
        if (slot == GW_NO_SLOT && !admit(shard, k))
            continue;
        if (update.count != k - first)
            memcpy(c->sums + update.count * store->dim, c->sums + (k - first) * store->dim,
                   store->dim * sizeof *c->sums);
        fetch(shard, c->merged.keys[k], slot);
        update.count++;
    }
    return optimize(&shard->optimizer, &update);
}

static gw_status prepare_push(gw_shard *shard, origin from, double lr)
{
    gw_change *c = &shard->change;
    const size_t count = c->merged.count;
    const size_t block = block_of(c->width);
    gw_status status = GW_OK;

    gw_store_find(&shard->rows, c->merged.keys, count, c->stored.slots);
    if (shard->options->admit > 1)
        gw_store_find(&shard->candidates, c->merged.keys, count, c->counted.slots);
    for (size_t first = 0; status == GW_OK && first < count; first += block)
        status = push_block(shard, from, first, GW_MIN(block, count - first), lr);
    return status == GW_OK ? gw_shard_fit(shard, c->stored.missing, c->counted.missing) : status;
}

static gw_store *store_of(gw_shard *shard)
{
    return shard->change.kind == GW_CHANGE_INSERT_COUNTS ? &shard->candidates : &shard->rows;
}

static gw_status prepare_insert(gw_shard *shard, origin from)
{
    gw_change *c = &shard->change;
    const size_t bad = first_nonfinite(c->values, c->count, c->width);

    if (bad < c->count)
        return gw_fail(GW_ERR_ARGUMENT,
                       "the row of key %" PRIu64 " from rank %zu holds a NaN or an infinity",
                       c->keys[bad], gw_count_up_to(from.senders, from.ranks, bad) - 1);
    gw_batch_last(&c->merged, 0, c->merged.count, c->width, c->values, c->values);
    gw_store_find(store_of(shard), c->merged.keys, c->merged.count, c->stored.slots);
    for (size_t k = 0; k < c->merged.count; k++)
        claim(&c->stored, c->merged.keys[k], c->stored.slots[k]);
    return c->kind == GW_CHANGE_INSERT ? gw_shard_fit(shard, c->stored.missing, 0)
                                       : gw_shard_fit(shard, 0, c->stored.missing);
}

gw_status gw_shard_prepare(gw_shard *shard, const size_t *senders, size_t ranks, double lr)
{
    gw_change *c = &shard->change;
    const origin from = {senders, ranks};

    if (c->kind == GW_CHANGE_ERASE)
        return GW_OK;
    if (!gw_batch_split(&c->merged, c->keys, c->count, 1))
        return gw_fail_memory("merging the keys that a shard was sent");
    return c->kind == GW_CHANGE_PUSH ? prepare_push(shard, from, lr) : prepare_insert(shard, from);
}

/* Committing */

static void commit_counts(gw_store *candidates, const gw_claims *counted)
{
    const size_t known = candidates->count;

    gw_store_add(candidates, counted->keys, counted->count, counted->slots);
    for (size_t k = 0; k < counted->count; k++) {
        float *named = gw_store_at(candidates, counted->slots[k]).state;
        *named = counted->slots[k] < known ? *named + 1 : 1;
    }
}

static void commit_rows(gw_store *store, const gw_change *c)
{
    const size_t state_bytes = store->state_dim * sizeof(float);

    gw_store_add(store, c->stored.keys, c->stored.count, c->stored.slots);
    for (size_t k = 0; k < c->stored.count; k++) {
        const gw_records record = gw_store_at(store, c->stored.slots[k]);
        const float *value = c->values + k * c->width;

        prefetch_record(store, c->stored.slots, k + GW_AHEAD, c->stored.count);
        memcpy(record.rows, value, store->dim * sizeof *value);
        if (state_bytes == 0)
            continue;
        if (c->kind == GW_CHANGE_PUSH)
            memcpy(record.state, c->state + k * store->state_dim, state_bytes);
        else if (c->width > store->dim)
            memcpy(record.state, value + store->dim, state_bytes);
        else
            memset(record.state, 0, state_bytes);
    }
}

static void commit_change(gw_shard *shard)
{
    const gw_change *c = &shard->change;

    if (c->kind == GW_CHANGE_ERASE) {
        gw_store_remove(&shard->rows, c->keys, c->count);
        gw_store_remove(&shard->candidates, c->keys, c->count);
        return;
    }
    commit_counts(&shard->candidates, &c->counted);
    commit_rows(store_of(shard), c);
    if (c->kind != GW_CHANGE_INSERT_COUNTS && c->stored.missing > 0)
        gw_store_remove(&shard->candidates, c->stored.keys, c->stored.count);
    shard->pushes += c->kind == GW_CHANGE_PUSH;
}

void gw_shard_end(gw_shard *shard, bool commit)
{
    gw_change *c = &shard->change;

    if (commit) {
        pthread_mutex_lock(&shard->lock);
        commit_change(shard);
        pthread_mutex_unlock(&shard->lock);
    }
    /* This only frees, so it cannot fail. */
    gw_shard_fit(shard, 0, 0);
    if (c->kind != GW_CHANGE_PUSH && c->room.bytes + c->merged.room.bytes > KEPT_BYTES) {
        gw_room_free(&c->room);
        gw_batch_free(&c->merged);
    }
}
