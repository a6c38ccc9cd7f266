/* Where a store keeps its records, on the host and on a GPU alike. */
#ifndef GW_CODELETS_TABLE_RECORDS_H
#define GW_CODELETS_TABLE_RECORDS_H

#include "codelets/table/key.h"
#include "codelets/table/memory.h"

#define GW_NO_SLOT UINT32_MAX
#define GW_MOST_SLOTS (UINT32_MAX - 1)

typedef struct gw_store {
    size_t dim, state_dim;
    bool churns; /* keys keep replacing each other */
    size_t count;

    uint32_t per_page;
    gw_pages records; /* each has its rows, then their state, and at its end their keys */
    gw_pages index;
    size_t buckets;
    int page_shift; /* of a bucket's number */
} gw_store;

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
