/*
 * How the shards choose a change's victims: the keys by which the whole table would pass its
 * capacity, oldest first. Rows and candidates have that capacity each.
 *
 * A prepared shard offers its oldest cohorts in its replies. Every rank merges the same offers, and
 * so learns how many victims its own shard has. If an offer ends too soon, the call takes another
 * round. A full table's first offers nearly always suffice.
 */
#ifndef GW_GRAPHS_TABLE_EVICTION_H
#define GW_GRAPHS_TABLE_EVICTION_H

#include "codelets/table/shard.h"

typedef struct gw_offer {
    uint64_t named; /* distinct keys that the change writes in this shard */
    struct {
        uint64_t after;      /* as in gw_recency */
        uint64_t first, end; /* among the cohorts */
        uint64_t more;       /* whether the shard has further keys that could be evicted */
    } stores[GW_STORES];
    gw_cohort cohorts[];
} gw_offer;

/* A shard's offer of this round, and how far it has been taken. */
typedef struct gw_offer_cursor {
    const gw_offer *offer;
    size_t next;
} gw_offer_cursor;

/* The same on all ranks. Zeroed at first. */
typedef struct gw_eviction {
    bool full[GW_STORES];     /* after the latest change */
    size_t excess[GW_STORES]; /* victims that are still to be chosen */
} gw_eviction;

/* Writes the shard's offer into `room` bytes, and returns its size. */
size_t gw_eviction_offer(const gw_eviction *eviction, bool first_round, gw_shard *shard,
                         gw_offer *offer, size_t room);

/* Takes all shards' offers. `shard` is that of `rank`. Fails if the change itself does not fit. */
gw_status gw_eviction_choose(gw_eviction *eviction, bool first_round, gw_shard *shard, size_t rank,
                             gw_offer_cursor *offers, size_t ranks);

static inline bool gw_eviction_is_settled(const gw_eviction *eviction)
{
    return eviction->excess[GW_ROWS] == 0 && eviction->excess[GW_CANDIDATES] == 0;
}

#endif
