/*
 * A hash table from keys to rows and their state.
 *
 * Records fill numbered slots without gaps, in pages that never move. The index holds only a slot
 * and a byte of the hash for each key. It grows by more pages and is then filled again from the
 * records, so nothing ever exists twice.
 */
#ifndef GW_CODELETS_TABLE_STORE_H
#define GW_CODELETS_TABLE_STORE_H

#include "codelets/table/key.h"
#include "codelets/table/memory.h"

#define GW_NO_SLOT UINT32_MAX
#define GW_MOST_SLOTS (UINT32_MAX - 1)

typedef struct gw_store {
    size_t dim, state_dim;
    size_t count;

    uint32_t per_page;
    gw_pages records; /* each has its rows, then their state, and at its end their keys */
    gw_pages index;
    size_t buckets;
    int page_shift; /* of a bucket's number */
} gw_store;

/* `page_bytes` is a power of two. An empty store holds no memory. */
gw_store gw_store_make(size_t dim, size_t state_dim, size_t page_bytes, gw_heap *heap);
void gw_store_clear(gw_store *store);

size_t gw_store_bytes(const gw_store *store);
size_t gw_store_least_bytes(const gw_store *store, size_t count);

/*
 * Both prepare for `count` records, no fewer than there are, within `spare` bytes above the least.
 * Trimming only frees memory, and reserving only takes it; false if it runs out.
 */
void gw_store_trim(gw_store *store, size_t count, size_t spare);
bool gw_store_reserve(gw_store *store, size_t count, size_t spare);

/* These three are for a store on the host. */

/* The slot of each key, or GW_NO_SLOT. */
void gw_store_find(const gw_store *store, const uint64_t *keys, size_t count, uint32_t *slots);

/* Gives each key that has GW_NO_SLOT a reserved slot, whose floats are undefined. */
void gw_store_add(gw_store *store, const uint64_t *keys, size_t count, uint32_t *slots);

/* The last record moves into each gap. */
void gw_store_remove(gw_store *store, const uint64_t *keys, size_t count);

/* The records from a slot to the end of its page lie side by side. */
typedef struct gw_records {
    uint64_t *keys;
    float *rows, *state;
    size_t count;
} gw_records;

GW_ANYWHERE gw_records gw_store_at(const gw_store *store, uint32_t slot)
{
    char *page = store->records.list.at[slot / store->per_page];
    const size_t place = slot % store->per_page;
    const size_t rest = store->per_page - place;

    const gw_records run = {
        (uint64_t *)(page + store->records.page_bytes) - rest,
        (float *)page + place * store->dim,
        (float *)page + store->per_page * store->dim + place * store->state_dim,
        GW_MIN(rest, store->count - slot),
    };
    return run;
}

#endif
