/*
 * Merges one small value from every rank into all of them, by dissemination. This is how ranks
 * agree before a plan exists, or after a step has gone wrong; payload never takes this path.
 */
#ifndef GW_COMM_GOSSIP_H
#define GW_COMM_GOSSIP_H

#include "transport/transport.h"

enum {
    /* Peers in a round. A comm of up to one more needs one round, and knows who is missing. */
    GW_GOSSIP_PEERS = 7
};

typedef struct gw_gossip {
    gw_comm *comm;
    int tag;
    size_t bytes;
    /* This rank's value, and later the result; then room for GW_GOSSIP_PEERS more. */
    void *values;
    /* Commutative and associative; a value may be merged more than once. */
    void (*merge)(void *into, const void *from);
    /* Called once, from any thread. The result is void if the comm has failed. */
    void (*done)(void *context);
    void *context;
    /* Bit n says that the first value from the rank n before this one is at index n already. */
    unsigned heard;

    int64_t stride;
    int peers;
    atomic_int outstanding;
    gw_transfer transfers[2 * GW_GOSSIP_PEERS];
} gw_gossip;

void gw_gossip_start(gw_gossip *gossip);

#endif
