/*
 * The keys of a store, in the order in which `capacity` evicts them: by the time of their last push
 * or insert, and then by their hash. It is on the host wherever the store is.
 *
 * A cohort is the keys of one time that share the low bits of their hash. Within a cohort the rest
 * of the hash decides, whose top bits also choose the shard. So on any number of ranks, a cohort's
 * keys go shard by shard, and shards find the whole table's oldest keys from the sizes of their
 * cohorts alone. A time has several cohorts so that the shards lose its keys at about one pace.
 */
#ifndef GW_CODELETS_TABLE_RECENCY_H
#define GW_CODELETS_TABLE_RECENCY_H

#include "base/error.h"
#include "codelets/table/store.h"

enum {
    GW_COHORT_BITS = 4
};

#define GW_LATEST_TIME (UINT64_MAX >> GW_COHORT_BITS)

/* A shard's part of a cohort. Lower numbers are evicted first. */
typedef struct gw_cohort {
    uint64_t number, keys;
} gw_cohort;

typedef struct gw_keys {
    gw_heap *heap;
    const uint64_t *at;
    size_t count;
} gw_keys;

typedef struct gw_recency {
    gw_store store; /* a key's state is its time, and its links in a list */
    uint32_t oldest, newest;

    /* Of the change under way, whose own keys are never evicted. */
    size_t renewed, removed;
    uint64_t *keys;  /* the renewed in their new order, and then the removed */
    uint32_t *slots; /* of those */
    size_t after;    /* keys that there will be, before any is evicted */
    size_t victims;  /* how many of the oldest will be; the caller raises it */
    size_t passed;   /* victims that are older than `cursor` */
    uint32_t cursor;
    gw_region region;
} gw_recency;

/* It holds no memory at first. In the end, clear its store and free its region. */
gw_recency gw_recency_make(size_t page_bytes);

/* `renewed` are distinct, and perhaps new. `removed` may repeat, or be unknown. */
gw_status gw_recency_prepare(gw_recency *recency, gw_keys renewed, gw_keys removed);

/*
 * Lists up to `most` cohorts, with up to `keys` of the keys that follow the victims. Returns how
 * many cohorts, and sets `*more` if further keys could be evicted.
 */
size_t gw_recency_list(gw_recency *recency, size_t keys, gw_cohort *cohorts, size_t most,
                       bool *more);

/* The store must have room for the new keys. Leaves the victims as the oldest. */
void gw_recency_commit(gw_recency *recency, uint64_t time);

/* Removes the oldest keys, and puts them into `keys`. */
void gw_recency_pop(gw_recency *recency, uint64_t *keys, size_t count);

/* Ends the change, committed or not, if there is one. */
void gw_recency_end(gw_recency *recency);

/* For checkpoints, between changes. Unknown keys have the time 0, and keep it. */

/* Replaces each key with its time. */
void gw_recency_get_times(const gw_recency *recency, uint64_t *keys, size_t count);
void gw_recency_set_times(gw_recency *recency, const uint64_t *keys, size_t count,
                          const uint64_t *times);

/* Restores the order once all times are set. */
gw_status gw_recency_sort(gw_recency *recency);

#endif
