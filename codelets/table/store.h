/*
 * A hash table from keys to rows and their state.
 *
 * Records fill numbered slots without gaps, in pages that never move. The index holds only a slot
 * and a byte of the hash for each key. It grows by more pages and is then filled again from the
 * records, so nothing ever exists twice.
 */
#ifndef GW_CODELETS_TABLE_STORE_H
#define GW_CODELETS_TABLE_STORE_H

#include "codelets/table/records.h"

/* `page_bytes` is a power of two. An empty store holds no memory. */
gw_store gw_store_make(size_t dim, size_t state_dim, bool churns, size_t page_bytes, gw_heap *heap);
void gw_store_clear(gw_store *store);

size_t gw_store_bytes(const gw_store *store);
size_t gw_store_least_bytes(const gw_store *store, size_t count);

/*
 * Both prepare for `count` records, no fewer than there are, within `spare` bytes above the least.
 * Trimming only frees memory, and reserving only takes it; false if it runs out.
 */
void gw_store_trim(gw_store *store, size_t count, size_t spare);
bool gw_store_reserve(gw_store *store, size_t count, size_t spare);

/* The remaining functions are for a store on the host. */

/* Starts to fetch the part of the index where a search for `key` begins. There must be one. */
void gw_store_prefetch(const gw_store *store, uint64_t key);

/* The slot of each key, or GW_NO_SLOT. */
void gw_store_find(const gw_store *store, const uint64_t *keys, size_t count, uint32_t *slots);

/* Gives each key that has GW_NO_SLOT a reserved slot, whose floats are undefined. */
void gw_store_add(gw_store *store, const uint64_t *keys, size_t count, uint32_t *slots);

/* The last record moves into each gap. */
void gw_store_remove(gw_store *store, const uint64_t *keys, size_t count);

#endif
