/*
 * CNTK's striped exchange (Seide and others, Interspeech 2014): every rank sends each stripe to
 * its owner, which sums it and sends the total to everyone.
 */
#include "graphs/allreduce.h"

/* Peers take turns by their distance from the owner, so that no rank is everyone's first. */
static void exchange_round(const gw_exchange *x, int round, gw_partial *sums)
{
    const int p = x->stripes->owners;
    int owners = 0;

    for (int owner = 0; owner < p; owner++) {
        const int tile = gw_stripes_tile(x->stripes, owner, round);
        if (tile < 0)
            continue;
        sums[owners] = gw_exchange_own(x, owner, tile);
        if (x->self)
            gw_exchange_code_own(x, &sums[owners]);
        owners++;
    }

    for (int distance = 1; distance < p; distance++) {
        for (gw_partial *sum = sums; sum < sums + owners; sum++) {
            gw_exchange_add(x, sum, gw_exchange_own(x, (sum->rank + distance) % p, sum->tile));
            if (distance == p - 1)
                sum->values = gw_exchange_finish(x, *sum);
        }
    }

    for (int distance = 1; distance < p; distance++)
        for (const gw_partial *sum = sums; sum < sums + owners; sum++)
            gw_exchange_pass(x, (sum->rank + distance) % p, sum->tile, sum->values);
}

void gw_build_striped(const gw_exchange *x, gw_partial *work)
{
    for (int round = 0; round < x->stripes->rounds && gw_graph_status(x->graph) == GW_OK; round++)
        exchange_round(x, round, work);
}
