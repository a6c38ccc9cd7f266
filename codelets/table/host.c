/* The kernels of a shard on the host. */
#include "codelets/table/shard.h"

#include "codelets/reduce/values.h"
#include "codelets/simd/isa.h"
#include "codelets/table/row.h"
#include "codelets/table/wire.h"

enum {
    LOOKUP_BLOCK = 2048
};

static void initial_row(const gw_shard *shard, uint64_t key, float *row)
{
    if (shard->options->init == GW_INIT_ZERO)
        memset(row, 0, shard->rows.dim * sizeof *row);
    else
        gw_row_draw(key, shard->options->seed, shard->rows.dim, row);
}

static void read_rows(const gw_shard *shard, const uint64_t *keys, size_t count, float *rows)
{
    const gw_store *store = &shard->rows;
    uint32_t slots[LOOKUP_BLOCK];

    for (size_t block; (block = GW_MIN(count, LOOKUP_BLOCK)) > 0; keys += block, count -= block) {
        gw_store_find(store, keys, block, slots);
        for (size_t i = 0; i < block; i++, rows += store->dim) {
            if (i + GW_AHEAD < block && slots[i + GW_AHEAD] != GW_NO_SLOT)
                gw_prefetch_row(gw_store_at(store, slots[i + GW_AHEAD]).rows, store->dim);
            if (slots[i] != GW_NO_SLOT)
                memcpy(rows, gw_store_at(store, slots[i]).rows, store->dim * sizeof *rows);
            else
                initial_row(shard, keys[i], rows);
        }
    }
}

static void look_up(gw_shard *shard, const gw_lookup *lookups, size_t ranks)
{
    for (const gw_lookup *l = lookups; l < lookups + ranks; l++)
        read_rows(shard, l->keys, l->count, l->rows);
}

static void receive(gw_shard *shard, size_t first, size_t count, gw_codec_id codec,
                    const uint64_t *message)
{
    const gw_change *c = &shard->change;

    memcpy(c->keys + first, message, count * sizeof *message);
    gw_wire_decode(codec, count, c->width, message + count, c->values + first * c->width);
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

static gw_status blame_gradient(const gw_shard *shard, gw_senders from, size_t k)
{
    const gw_change *c = &shard->change;
    const gw_split *split = &c->split;
    const gw_repeat *next = split->repeats;
    const gw_repeat *end = next + split->repeat_count;
    size_t place = split->firsts[k];

    while (gw_values_finite(GW_F32, c->width, c->values + place * c->width)) {
        while (next < end && next->fold != split->folds[k])
            next++;
        if (next == end)
            return gw_shard_refuse(shard, GW_FLAW_SUM, split->keys[k], from, 0);
        place = next++->place;
    }
    return gw_shard_refuse(shard, GW_FLAW_SENT, split->keys[k], from, place);
}

static void list_key(gw_slot_list *list, uint64_t key, uint32_t slot)
{
    list->keys[list->count] = key;
    list->slots[list->count++] = slot;
    list->missing += slot == GW_NO_SLOT;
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
    list_key(&c->counted, c->split.keys[k], slot);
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
        initial_row(shard, key, row);
        memset(state, 0, store->state_dim * sizeof *state);
    } else {
        const gw_records old = gw_store_at(store, slot);
        memcpy(row, old.rows, store->dim * sizeof *row);
        if (store->state_dim > 0)
            memcpy(state, old.state, store->state_dim * sizeof *state);
    }
    list_key(&c->stored, key, slot);
}

static void prefetch_record(const gw_store *store, const uint32_t *slots, size_t k, size_t count)
{
    if (k < count && slots[k] != GW_NO_SLOT) {
        const gw_records record = gw_store_at(store, slots[k]);
        gw_prefetch_row(record.rows, store->dim);
        gw_prefetch_row(record.state, store->state_dim);
    }
}

static gw_status optimize(const gw_shard *shard, gw_senders from, const gw_table_update *u)
{
    const gw_status status = gw_shard_optimize(shard, u);
    const size_t row = first_nonfinite(u->rows, u->count, u->dim);
    const size_t state = first_nonfinite(u->state, u->count, u->state_dim);

    if (status != GW_OK || GW_MIN(row, state) == u->count)
        return status;
    return gw_shard_refuse(shard, row <= state ? GW_FLAW_ROW : GW_FLAW_STATE,
                           u->keys[GW_MIN(row, state)], from, 0);
}

static gw_status push_block(gw_shard *shard, gw_senders from, size_t first, size_t count, double lr)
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
                              .lr = lr,
                              .push = shard->push};

    gw_split_gather(&c->split, &c->work, first, count, store->dim, c->values, c->sums);
    const size_t bad = first_nonfinite(c->sums, count, store->dim);
    if (bad < count)
        return blame_gradient(shard, from, first + bad);
    if (shard->options->op == GW_REDUCE_MEAN)
        gw_isa_kernels(gw_isa_fastest(), GW_F32)
            ->divide(count * store->dim, (double)from.ranks, c->sums);

    for (size_t k = first; k < first + count; k++) {
        const uint32_t slot = c->stored.slots[k];
        prefetch_record(store, c->stored.slots, k + GW_AHEAD, c->split.count);
        if (slot == GW_NO_SLOT && !admit(shard, k))
            continue;
        if (update.count != k - first)
            memcpy(c->sums + update.count * store->dim, c->sums + (k - first) * store->dim,
                   store->dim * sizeof *c->sums);
        fetch(shard, c->split.keys[k], slot);
        update.count++;
    }
    return optimize(shard, from, &update);
}

static gw_status prepare_push(gw_shard *shard, gw_senders from, double lr)
{
    gw_change *c = &shard->change;
    const size_t count = c->split.count;
    const size_t block = gw_divide_up(GW_BLOCK_FLOATS, c->width);

    gw_store_find(&shard->rows, c->split.keys, count, c->stored.slots);
    if (shard->options->admit > 1)
        gw_store_find(&shard->candidates, c->split.keys, count, c->counted.slots);
    for (size_t first = 0; first < count; first += block)
        GW_TRY(push_block(shard, from, first, GW_MIN(block, count - first), lr));
    return GW_OK;
}

static gw_status prepare_insert(gw_shard *shard, gw_senders from)
{
    gw_change *c = &shard->change;
    const size_t bad = first_nonfinite(c->values, c->count, c->width);

    if (bad < c->count)
        return gw_shard_refuse(shard, GW_FLAW_SENT, c->keys[bad], from, bad);
    gw_split_gather(&c->split, &c->work, 0, c->split.count, c->width, c->values, c->values);
    gw_store_find(gw_shard_target(shard), c->split.keys, c->split.count, c->stored.slots);
    for (size_t k = 0; k < c->split.count; k++)
        list_key(&c->stored, c->split.keys[k], c->stored.slots[k]);
    return GW_OK;
}

static gw_status prepare(gw_shard *shard, gw_senders from, double lr)
{
    gw_change *c = &shard->change;

    if (c->kind == GW_CHANGE_ERASE)
        return GW_OK;
    if (!gw_split_make(&c->split, &c->work, c->keys, c->count, 1) ||
        !gw_split_fold(&c->split, &c->work, c->width, c->kind == GW_CHANGE_PUSH, c->values))
        return gw_fail_memory("merging the keys that a shard was sent");
    return c->kind == GW_CHANGE_PUSH ? prepare_push(shard, from, lr) : prepare_insert(shard, from);
}

/* Committing */

static void commit_counts(gw_store *candidates, const gw_slot_list *counted)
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

static void commit(gw_shard *shard)
{
    const gw_change *c = &shard->change;

    if (c->kind == GW_CHANGE_ERASE) {
        gw_store_remove(&shard->rows, c->keys, c->count);
        gw_store_remove(&shard->candidates, c->keys, c->count);
        return;
    }
    commit_counts(&shard->candidates, &c->counted);
    commit_rows(gw_shard_target(shard), c);
    if (c->kind != GW_CHANGE_INSERT_COUNTS && c->stored.missing > 0)
        gw_store_remove(&shard->candidates, c->stored.keys, c->stored.count);
}

static void evict(gw_shard *shard, gw_store *store, const uint64_t *keys, size_t count)
{
    (void)shard;
    gw_store_remove(store, keys, count);
}

const gw_shard_kernels gw_host_shard_kernels = {look_up, receive, prepare, commit, evict};
