#include "comm/gossip.h"

static void start_round(gw_gossip *g);

static void *value_at(const gw_gossip *g, int index)
{
    return (char *)g->values + (size_t)index * g->bytes;
}

static void transfer_done(gw_transfer *transfer)
{
    gw_gossip *g = transfer->context;

    if (--g->outstanding > 0)
        return;
    for (int i = 1; i <= g->peers && !g->comm->failed; i++)
        g->merge(g->values, value_at(g, i));
    g->stride *= GW_GOSSIP_PEERS + 1;
    start_round(g);
}

static void start_round(gw_gossip *g)
{
    const int size = g->comm->size;
    const int peers = (int)GW_MIN((size - 1) / g->stride, GW_GOSSIP_PEERS);
    gw_transfer *const transfers = g->transfers;
    int count = 0;

    if (peers == 0 || g->comm->failed) {
        g->done(g->context);
        return;
    }
    g->peers = peers;
    for (int i = 0; i < 2 * peers; i++) {
        const bool is_send = i < peers;
        const int nth = i % peers + 1;
        const int64_t distance = is_send ? nth * g->stride : size - nth * g->stride;
        if (!is_send && g->stride == 1 && (g->heard >> nth & 1))
            continue;
        transfers[count++] = (gw_transfer){.comm = g->comm,
                                           .is_send = is_send,
                                           .peer = (int)((g->comm->rank + distance) % size),
                                           .tag = g->tag,
                                           .data = value_at(g, is_send ? 0 : nth),
                                           .bytes = g->bytes,
                                           .done = transfer_done,
                                           .context = g};
    }
    g->outstanding = count;
    for (int i = 0; i < count; i++)
        gw_transport_submit(&transfers[i]);
}

void gw_gossip_start(gw_gossip *gossip)
{
    gossip->stride = 1;
    start_round(gossip);
}
