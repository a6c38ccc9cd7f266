#include "codelets/table/recency.h"

#include <stdlib.h>
#include <string.h>

enum {
    BLOCK = 1024, /* keys */
    RADIX = 256,
    FEW_TO_SORT = 24
};

typedef struct node {
    uint64_t time : 64 - GW_COHORT_BITS;
    uint64_t named : 1; /* by the change under way */
    uint32_t older, newer;
} node;

gw_recency gw_recency_make(size_t page_bytes)
{
    return (gw_recency){gw_store_make(0, sizeof(node) / sizeof(float), true, page_bytes, NULL),
                        GW_NO_SLOT, GW_NO_SLOT};
}

/* The list */

static node *node_at(const gw_recency *r, uint32_t slot)
{
    return (node *)gw_store_at(&r->store, slot).state;
}

static uint64_t key_at(const gw_recency *r, uint32_t slot)
{
    return *gw_store_at(&r->store, slot).keys;
}

static void prefetch_node(const gw_recency *r, uint32_t slot)
{
    if (slot != GW_NO_SLOT)
        gw_prefetch(node_at(r, slot));
}

/* Makes two slots neighbours. GW_NO_SLOT stands for an end of the list. */
static void join(gw_recency *r, uint32_t older, uint32_t newer)
{
    *(older != GW_NO_SLOT ? &node_at(r, older)->newer : &r->oldest) = newer;
    *(newer != GW_NO_SLOT ? &node_at(r, newer)->older : &r->newest) = older;
}

static void place(gw_recency *r, uint32_t older, uint32_t slot, uint32_t newer)
{
    join(r, older, slot);
    join(r, slot, newer);
}

static void take_out(gw_recency *r, uint32_t slot)
{
    join(r, node_at(r, slot)->older, node_at(r, slot)->newer);
}

/* The order */

/* Where a key stands among those of its time: its hash, with the cohort's bits on top. */
static uint64_t tie_of(uint64_t key)
{
    const uint64_t hash = gw_key_hash(key);
    return hash << (64 - GW_COHORT_BITS) | hash >> GW_COHORT_BITS;
}

static uint64_t cohort_at(const gw_recency *r, uint32_t slot)
{
    return (uint64_t)node_at(r, slot)->time << GW_COHORT_BITS |
           tie_of(key_at(r, slot)) >> (64 - GW_COHORT_BITS);
}

typedef struct item {
    uint64_t order, value;
} item;

static void sort_few(item *items, size_t count)
{
    for (size_t i = 1; i < count; i++) {
        const item next = items[i];
        size_t at = i;
        for (; at > 0 && items[at - 1].order > next.order; at--)
            items[at] = items[at - 1];
        items[at] = next;
    }
}

/* A stable radix sort by the low `bytes` of `order`. With qsort(), a push would mostly sort. */
/* NOLINTNEXTLINE(misc-no-recursion): once for each byte. */
static void sort(item *items, item *spare, size_t count, int bytes)
{
    if (count <= FEW_TO_SORT || bytes == 0) {
        sort_few(items, count);
        return;
    }
    const int shift = 8 * (bytes - 1);
    uint32_t places[RADIX + 1] = {0};

    for (size_t i = 0; i < count; i++)
        places[(items[i].order >> shift) % RADIX + 1]++;
    for (int digit = 1; digit < RADIX; digit++)
        places[digit] += places[digit - 1];
    for (size_t i = 0; i < count; i++)
        spare[places[(items[i].order >> shift) % RADIX]++] = items[i];
    memcpy(items, spare, count * sizeof *items);
    for (uint32_t digit = 0, first = 0; digit < RADIX; first = places[digit++])
        if (places[digit] - first > 1)
            sort(items + first, spare, places[digit] - first, bytes - 1);
}

/* A change */

static bool fetch_keys(gw_keys from, uint64_t *to)
{
    if (from.count == 0)
        return true;
    gw_heap_copy(from.heap, to, from.at, from.count * sizeof *to);
    return gw_heap_finish(from.heap);
}

/* Marks the known keys. Of those to be removed, it keeps only these, and each once. */
static void name_keys(gw_recency *r, size_t count)
{
    gw_store_find(&r->store, r->keys, count, r->slots);
    for (size_t k = 0; k < count; k++) {
        const uint32_t slot = r->slots[k];
        if (k + GW_AHEAD < count)
            prefetch_node(r, r->slots[k + GW_AHEAD]);
        if (slot == GW_NO_SLOT) {
            r->after += k < r->renewed;
        } else if (!node_at(r, slot)->named) {
            node_at(r, slot)->named = true;
            if (k >= r->renewed)
                r->slots[r->renewed + r->removed++] = slot;
        }
    }
    r->after -= r->removed;
}

gw_status gw_recency_prepare(gw_recency *recency, gw_keys renewed, gw_keys removed)
{
    gw_recency *r = recency;
    item *items;

    if (r->store.count == 0)
        removed.count = 0;
    const size_t count = renewed.count + removed.count;
    if (!gw_region_divide(&r->region, {&r->keys, count * sizeof *r->keys},
                          {&r->slots, count * sizeof *r->slots},
                          {&items, 2 * renewed.count * sizeof *items}))
        return gw_fail_memory("the order of eviction");
    if (!fetch_keys(renewed, r->keys) || !fetch_keys(removed, r->keys + renewed.count))
        return gw_fail(GW_ERR_DEVICE, "the keys could not be read");

    for (size_t k = 0; k < renewed.count; k++)
        items[k] = (item){tie_of(r->keys[k]), r->keys[k]};
    sort(items, items + renewed.count, renewed.count, sizeof items->order);
    for (size_t k = 0; k < renewed.count; k++)
        r->keys[k] = items[k].value;

    r->renewed = renewed.count;
    r->after = r->store.count;
    r->cursor = r->oldest;
    name_keys(r, count);
    return GW_OK;
}

/* The first key from `slot` on that could be evicted. */
static uint32_t skip_named(const gw_recency *r, uint32_t slot)
{
    while (slot != GW_NO_SLOT && node_at(r, slot)->named)
        slot = node_at(r, slot)->newer;
    return slot;
}

size_t gw_recency_list(gw_recency *recency, size_t keys, gw_cohort *cohorts, size_t most,
                       bool *more)
{
    gw_recency *r = recency;
    size_t count = 0;

    for (r->cursor = skip_named(r, r->cursor); r->passed < r->victims; r->passed++)
        r->cursor = skip_named(r, node_at(r, r->cursor)->newer);

    uint32_t slot = r->cursor;
    for (; slot != GW_NO_SLOT && keys > 0; slot = skip_named(r, node_at(r, slot)->newer), keys--) {
        const uint64_t number = cohort_at(r, slot);
        if (count > 0 && cohorts[count - 1].number == number)
            cohorts[count - 1].keys++;
        else if (count < most)
            cohorts[count++] = (gw_cohort){number, 1};
        else
            break;
    }
    *more = slot != GW_NO_SLOT;
    return count;
}

void gw_recency_pop(gw_recency *recency, uint64_t *keys, size_t count)
{
    gw_recency *r = recency;
    uint32_t slot = r->oldest;

    for (size_t k = 0; k < count; k++, slot = node_at(r, slot)->newer)
        keys[k] = key_at(r, slot);
    for (size_t k = 0; k < count; k++) {
        const uint32_t gap = r->oldest, last = (uint32_t)r->store.count - 1;
        if (k + GW_AHEAD < count) {
            gw_store_prefetch(&r->store, keys[k + GW_AHEAD]);
            gw_store_prefetch(&r->store, key_at(r, last - GW_AHEAD));
        }
        take_out(r, gap);
        gw_store_remove(&r->store, &keys[k], 1);
        if (gap != last)
            place(r, node_at(r, gap)->older, gap, node_at(r, gap)->newer);
    }
}

/* Takes the named keys out of the list. */
static void take_out_all(gw_recency *r, const uint32_t *slots, size_t count)
{
    for (size_t k = 0; k < count; k++) {
        const size_t next = k + GW_AHEAD, later = next + GW_AHEAD;
        if (later < count)
            prefetch_node(r, slots[later]);
        if (next < count && slots[next] != GW_NO_SLOT) {
            prefetch_node(r, node_at(r, slots[next])->older);
            prefetch_node(r, node_at(r, slots[next])->newer);
        }
        if (slots[k] != GW_NO_SLOT)
            take_out(r, slots[k]);
    }
}

void gw_recency_commit(gw_recency *recency, uint64_t time)
{
    gw_recency *r = recency;
    uint64_t keys[BLOCK];

    take_out_all(r, r->slots, r->renewed + r->removed);
    gw_store_add(&r->store, r->keys, r->renewed, r->slots);
    for (size_t k = 0; k < r->renewed; k++) {
        if (k + GW_AHEAD < r->renewed)
            prefetch_node(r, r->slots[k + GW_AHEAD]);
        *node_at(r, r->slots[k]) = (node){.time = time & GW_LATEST_TIME};
        place(r, r->newest, r->slots[k], GW_NO_SLOT);
    }
    /* Removing moves records, and so outdates the slots. The list follows them. */
    for (size_t k = 0; k < r->removed; k++)
        place(r, GW_NO_SLOT, r->slots[r->renewed + k], r->oldest);
    for (size_t block; (block = GW_MIN(r->removed, BLOCK)) > 0; r->removed -= block)
        gw_recency_pop(r, keys, block);
    r->renewed = 0;
}

void gw_recency_end(gw_recency *recency)
{
    gw_recency *r = recency;

    for (size_t k = 0; k < r->renewed + r->removed; k++)
        if (r->slots[k] != GW_NO_SLOT)
            node_at(r, r->slots[k])->named = false;
    *r = (gw_recency){r->store, r->oldest, r->newest, .region = r->region};
}

/* Checkpoints */

void gw_recency_get_times(const gw_recency *recency, uint64_t *keys, size_t count)
{
    uint32_t slots[BLOCK];

    for (size_t k = 0; k < count; k++) {
        if (k % BLOCK == 0)
            gw_store_find(&recency->store, keys + k, GW_MIN(count - k, BLOCK), slots);
        keys[k] = slots[k % BLOCK] != GW_NO_SLOT ? node_at(recency, slots[k % BLOCK])->time : 0;
    }
}

void gw_recency_set_times(gw_recency *recency, const uint64_t *keys, size_t count,
                          const uint64_t *times)
{
    uint32_t slots[BLOCK];

    for (size_t k = 0; k < count; k++) {
        if (k % BLOCK == 0)
            gw_store_find(&recency->store, keys + k, GW_MIN(count - k, BLOCK), slots);
        if (slots[k % BLOCK] != GW_NO_SLOT)
            node_at(recency, slots[k % BLOCK])->time = times[k] & GW_LATEST_TIME;
    }
}

gw_status gw_recency_sort(gw_recency *recency)
{
    gw_recency *r = recency;
    const size_t count = r->store.count;
    GW_AUTOFREE item *items = gw_zeroed(2 * count, sizeof *items);

    if (items == NULL)
        return gw_fail_memory("the order of eviction");
    for (uint32_t slot = 0; slot < count; slot++)
        items[slot] = (item){tie_of(key_at(r, slot)), slot};
    sort(items, items + count, count, sizeof items->order);
    for (size_t k = 0; k < count; k++)
        items[k].order = node_at(r, (uint32_t)items[k].value)->time;
    sort(items, items + count, count, sizeof items->order);

    join(r, GW_NO_SLOT, GW_NO_SLOT);
    for (size_t k = 0; k < count; k++)
        place(r, r->newest, (uint32_t)items[k].value, GW_NO_SLOT);
    return GW_OK;
}
