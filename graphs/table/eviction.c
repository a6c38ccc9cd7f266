#include "graphs/table/eviction.h"

/* A full shard loses about as many keys as it gains. The rest is for chance, and for one cohort. */
static size_t likely_victims(const gw_recency *recency)
{
    const size_t gain = recency->after - GW_MIN(recency->after, recency->store.count);
    return gain + gain / 4 + 32;
}

size_t gw_eviction_offer(const gw_eviction *eviction, bool first_round, gw_shard *shard,
                         gw_offer *offer, size_t room)
{
    const size_t most = (room - sizeof *offer) / sizeof *offer->cohorts / GW_STORES;
    size_t end = 0;

    offer->named = 0;
    for (int i = 0; i < GW_STORES; i++) {
        gw_recency *recency = &shard->recency[i];
        const size_t likely = eviction->full[i] ? likely_victims(recency) : 0;
        bool more;

        offer->named += recency->renewed;
        offer->stores[i].after = recency->after;
        offer->stores[i].first = end;
        offer->stores[i].end = end += gw_recency_list(
            recency, first_round ? likely : eviction->excess[i], offer->cohorts + end, most, &more);
        offer->stores[i].more = more;
    }
    return sizeof *offer + end * sizeof *offer->cohorts;
}

/* The shard whose next cohort goes first, or NULL if one that has run out of them might. */
static gw_offer_cursor *oldest_offer(gw_offer_cursor *offers, size_t ranks, int store)
{
    gw_offer_cursor *oldest = NULL;

    for (gw_offer_cursor *c = offers; c < offers + ranks; c++) {
        if (c->next == c->offer->stores[store].end) {
            if (c->offer->stores[store].more)
                return NULL;
        } else if (oldest == NULL || c->offer->cohorts[c->next].number <
                                         oldest->offer->cohorts[oldest->next].number) {
            oldest = c;
        }
    }
    return oldest;
}

/* Takes whole cohorts, each shard by shard, and lowers the excess. Returns the victims of `rank`.
 */
static size_t merge(gw_offer_cursor *offers, size_t ranks, size_t rank, int store, size_t *excess)
{
    size_t own = 0;

    for (size_t s = 0; s < ranks; s++)
        offers[s].next = offers[s].offer->stores[store].first;
    for (gw_offer_cursor *c; *excess > 0 && (c = oldest_offer(offers, ranks, store)) != NULL;) {
        const uint64_t number = c->offer->cohorts[c->next].number;
        for (; c < offers + ranks; c++) {
            const size_t end = c->offer->stores[store].end;
            if (c->next == end || c->offer->cohorts[c->next].number != number)
                continue;
            const gw_cohort part = c->offer->cohorts[c->next++];
            const size_t taken = GW_MIN(part.keys, *excess);
            *excess -= taken;
            own += c == offers + rank ? taken : 0;
            /* This shard may have more of the cohort, which would go before the next shard's. */
            if (c->next == end && c->offer->stores[store].more)
                return own;
        }
    }
    return own;
}

gw_status gw_eviction_choose(gw_eviction *eviction, bool first_round, gw_shard *shard, size_t rank,
                             gw_offer_cursor *offers, size_t ranks)
{
    size_t named = 0, after[GW_STORES] = {0};

    for (size_t s = 0; s < ranks; s++) {
        named += offers[s].offer->named;
        for (int i = 0; i < GW_STORES; i++)
            after[i] += offers[s].offer->stores[i].after;
    }
    if (named > shard->capacity)
        return gw_fail(GW_ERR_ARGUMENT,
                       "the ranks name %zu distinct keys in one call, but the table's capacity is "
                       "%zu",
                       named, shard->capacity);

    for (int i = 0; i < GW_STORES; i++) {
        eviction->full[i] = after[i] >= shard->capacity;
        if (first_round)
            eviction->excess[i] = eviction->full[i] ? after[i] - shard->capacity : 0;
        shard->recency[i].victims += merge(offers, ranks, rank, i, &eviction->excess[i]);
    }
    return GW_OK;
}
