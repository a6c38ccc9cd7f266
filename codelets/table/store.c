#include "codelets/table/store.h"

#include "codelets/table/index.h"

enum {
    LARGE_RECORD_BYTES = 40
};

/* An index stays under half the records' bytes. With large records it can afford a lower load. */
typedef struct load_policy {
    double keys_a_bucket; /* the most */
    double growth;
} load_policy;

static const load_policy TIGHT = {10.5, 1.2}, AMPLE = {8, 2};

/*
 * A key stays where it was entered, even if room opens nearer its home. So as keys come and go, a
 * search for an absent one settles at 60 buckets under the tight load, and at 1.7 under this.
 */
static const load_policy CHURNED = {8, 1.2};

_Static_assert(sizeof(bucket) == GW_CACHE_LINE, "a bucket is a cache line");

/* The index */

void gw_store_prefetch(const gw_store *store, uint64_t key)
{
    gw_prefetch(bucket_at(store, home_of(store, gw_key_hash(key))));
}

static void enter(const gw_store *store, uint64_t key, uint32_t slot)
{
    const uint64_t hash = gw_key_hash(key);

    for (size_t number = home_of(store, hash);; number = next_of(store, number)) {
        bucket *b = bucket_at(store, number);
        const unsigned vacant = match(b, 0);
        if (vacant != 0) {
            b->tags[__builtin_ctz(vacant)] = tag_of(hash);
            b->slots[__builtin_ctz(vacant)] = slot;
            return;
        }
        b->passed++;
    }
}

static void refill(const gw_store *store)
{
    for (size_t i = 0; i < store->index.list.count; i++)
        memset(store->index.list.at[i], 0, store->index.page_bytes);

    for (uint32_t slot = 0; slot < store->count;) {
        const gw_records run = gw_store_at(store, slot);
        for (size_t i = 0; i < run.count; i++) {
            if (i + GW_AHEAD < run.count)
                gw_store_prefetch(store, run.keys[i + GW_AHEAD]);
            enter(store, run.keys[i], slot++);
        }
    }
}

static bool resize_index(gw_store *store, size_t pages)
{
    gw_heap *heap = store->index.heap;

    if (!gw_pages_resize(&store->index, pages))
        return false;
    store->buckets = pages << store->page_shift;
    if (heap != NULL)
        heap->refill(heap, store);
    else
        refill(store);
    return true;
}

/* Memory */

static size_t record_bytes(const gw_store *store)
{
    return sizeof(uint64_t) + (store->dim + store->state_dim) * sizeof(float);
}

gw_store gw_store_make(size_t dim, size_t state_dim, bool churns, size_t page_bytes, gw_heap *heap)
{
    gw_store store = {.dim = dim,
                      .state_dim = state_dim,
                      .churns = churns,
                      .records = {page_bytes, heap},
                      .index = {page_bytes, heap},
                      .page_shift = __builtin_ctzll(page_bytes / sizeof(bucket))};

    store.per_page = (uint32_t)GW_MAX(page_bytes / record_bytes(&store), 1);
    /* Few records would leave much of a page empty. */
    if (store.per_page < 32)
        store.records.page_bytes = gw_round_up(store.per_page * record_bytes(&store), 8);
    return store;
}

void gw_store_clear(gw_store *store)
{
    store->count = 0;
    gw_store_trim(store, 0, 0);
}

static load_policy policy_of(const gw_store *store)
{
    if (record_bytes(store) >= LARGE_RECORD_BYTES)
        return AMPLE;
    return store->churns ? CHURNED : TIGHT;
}

static size_t index_pages(const gw_store *store, double keys)
{
    const size_t buckets = keys > 0 ? (size_t)(keys / policy_of(store).keys_a_bucket) + 1 : 0;
    return gw_divide_up(buckets, (size_t)1 << store->page_shift);
}

/* Pages with room to grow, but with so little of `spare` that they seldom have to shrink. */
static size_t roomy_index_pages(const gw_store *store, size_t count, double growth, size_t spare)
{
    return GW_MIN(index_pages(store, (double)count * growth),
                  index_pages(store, (double)count) + spare / 2 / gw_pages_bytes(&store->index, 1));
}

size_t gw_store_bytes(const gw_store *store)
{
    return gw_pages_bytes(&store->records, store->records.list.count) +
           gw_pages_bytes(&store->index, store->index.list.count);
}

size_t gw_store_least_bytes(const gw_store *store, size_t count)
{
    return gw_pages_bytes(&store->records, gw_divide_up(count, store->per_page)) +
           gw_pages_bytes(&store->index, index_pages(store, (double)count));
}

/* Pages that keep the store within 1.5 times its records' bytes, or else those after growing. */
static size_t tolerated_index_pages(const gw_store *store, size_t count)
{
    const size_t grown = index_pages(store, (double)count * policy_of(store).growth);
    const size_t budget = count * record_bytes(store) * 3 / 2;
    const size_t taken = gw_pages_bytes(&store->records, gw_divide_up(count, store->per_page));
    const size_t left = (budget - GW_MIN(taken, budget)) / gw_pages_bytes(&store->index, 1);

    return GW_MIN(GW_MAX(left, grown), 2 * grown);
}

void gw_store_trim(gw_store *store, size_t count, size_t spare)
{
    const size_t records = gw_divide_up(count, store->per_page);
    const size_t allowed =
        index_pages(store, (double)count) + spare / gw_pages_bytes(&store->index, 1);
    /* Half the room to grow, so that the next refill is far off in both directions. */
    const double growth = (1 + policy_of(store).growth) / 2;

    if (store->records.list.count > records)
        gw_pages_resize(&store->records, records);
    if (store->index.list.count > GW_MIN(allowed, tolerated_index_pages(store, count)))
        resize_index(store, roomy_index_pages(store, count, growth, spare));
}

bool gw_store_reserve(gw_store *store, size_t count, size_t spare)
{
    const size_t records = gw_divide_up(count, store->per_page);

    return (store->records.list.count >= records || gw_pages_resize(&store->records, records)) &&
           (store->index.list.count >= index_pages(store, (double)count) ||
            resize_index(store, roomy_index_pages(store, count, policy_of(store).growth, spare)));
}

/* Batches. Each loop has the cache misses of many keys in flight. */

/* The first slot in the key's home whose tag fits, which is nearly always the right one. */
static inline uint32_t guess(const gw_store *store, uint64_t key)
{
    const uint64_t hash = gw_key_hash(key);
    const size_t home = home_of(store, hash);
    const bucket *b = bucket_at(store, home);
    const unsigned hits = match(b, tag_of(hash));

    if (hits == 0) {
        if (b->passed != 0)
            gw_prefetch(bucket_at(store, next_of(store, home)));
        return GW_NO_SLOT;
    }
    gw_prefetch(gw_store_at(store, b->slots[__builtin_ctz(hits)]).keys);
    return b->slots[__builtin_ctz(hits)];
}

static uint32_t confirm(const gw_store *store, uint64_t key, uint32_t guessed)
{
    if (guessed != GW_NO_SLOT && *gw_store_at(store, guessed).keys == key)
        return guessed;
    const entry found = search(store, key);
    return found.in != NULL ? found.in->slots[found.place] : GW_NO_SLOT;
}

void gw_store_find(const gw_store *store, const uint64_t *keys, size_t count, uint32_t *slots)
{
    if (store->count == 0) {
        memset(slots, 0xff, count * sizeof *slots);
        return;
    }
    /* `second` and `third` wrap around at first, and so are not yet below the count. */
    for (size_t i = 0; i < count + (size_t)2 * GW_AHEAD; i++) {
        const size_t second = i - GW_AHEAD;
        const size_t third = second - GW_AHEAD;
        if (i < count)
            gw_store_prefetch(store, keys[i]);
        if (second < count)
            slots[second] = guess(store, keys[second]);
        if (third < count)
            slots[third] = confirm(store, keys[third], slots[third]);
    }
}

void gw_store_add(gw_store *store, const uint64_t *keys, size_t count, uint32_t *slots)
{
    for (size_t i = 0; i < count; i++) {
        if (i + GW_AHEAD < count && slots[i + GW_AHEAD] == GW_NO_SLOT)
            gw_store_prefetch(store, keys[i + GW_AHEAD]);
        if (slots[i] != GW_NO_SLOT)
            continue;
        slots[i] = (uint32_t)store->count++;
        *gw_store_at(store, slots[i]).keys = keys[i];
        enter(store, keys[i], slots[i]);
    }
}

static void remove_entry(gw_store *store, uint64_t key, entry gone)
{
    const uint32_t gap = gone.in->slots[gone.place];
    const gw_records to = gw_store_at(store, gap);
    const gw_records last = gw_store_at(store, (uint32_t)store->count - 1);
    const entry moved = search(store, *last.keys);

    if (moved.in != NULL)
        moved.in->slots[moved.place] = gap;
    *to.keys = *last.keys;
    memmove(to.rows, last.rows, store->dim * sizeof(float));
    memmove(to.state, last.state, store->state_dim * sizeof(float));
    store->count--;

    gone.in->tags[gone.place] = 0;
    for (size_t number = home_of(store, gw_key_hash(key)); bucket_at(store, number) != gone.in;
         number = next_of(store, number))
        bucket_at(store, number)->passed--;
}

/* Fetches what a later removal needs: the key's record, and the entry of one that will move. */
static void prefetch_removal(const gw_store *store, uint64_t key)
{
    const uint32_t slot = guess(store, key);

    if (slot == GW_NO_SLOT || store->count <= GW_AHEAD)
        return;
    gw_prefetch_row(gw_store_at(store, slot).rows, store->dim);
    gw_prefetch_row(gw_store_at(store, slot).state, store->state_dim);
    gw_store_prefetch(store, *gw_store_at(store, (uint32_t)store->count - 1 - GW_AHEAD).keys);
}

void gw_store_remove(gw_store *store, const uint64_t *keys, size_t count)
{
    for (size_t i = 0; i < count && store->count > 0; i++) {
        const size_t next = i + GW_AHEAD, later = next + GW_AHEAD;
        if (later < count)
            gw_store_prefetch(store, keys[later]);
        if (next < count)
            prefetch_removal(store, keys[next]);
        const entry found = search(store, keys[i]);
        if (found.in != NULL)
            remove_entry(store, keys[i], found);
    }
}
