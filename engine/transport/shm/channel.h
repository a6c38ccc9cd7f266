/*
 * The messages between two ranks of a host, over a ring each way.
 *
 * A small message goes into the ring at once. A large one is offered, and moves only when its
 * receive has started, so early messages take no memory. If either end's data lies in a region's
 * heap, the other rank copies it in one go; otherwise it passes through the ring in pieces.
 */
#ifndef GW_TRANSPORT_SHM_CHANNEL_H
#define GW_TRANSPORT_SHM_CHANNEL_H

#include "transport/shm/copier.h"
#include "transport/shm/region.h"
#include "transport/transport.h"

enum {
    GW_CHANNEL_SMALL_BYTES = 4096 + 256
};

/* A FIFO. Zeroed, it is empty. */
typedef struct gw_message_list {
    gw_message *first, *last;
} gw_message_list;

void gw_message_list_push(gw_message_list *list, gw_message *message);
gw_message *gw_message_list_pop(gw_message_list *list);

typedef struct gw_arrival gw_arrival;

typedef struct gw_channel {
    int peer;
    gw_region *own, *theirs;
    gw_ring_end out, in;
    gw_copier copier;
    gw_message_list *ended; /* where the channel puts a message that it is done with */

    uint64_t offers;
    gw_message_list unmatched; /* receives whose send has not been announced */
    gw_message_list writing;   /* messages with a record to write, once the ring has room */
    gw_message_list listening; /* offered messages that wait for a record of the peer's */
    gw_arrival *early, *last_early, *spare;
} gw_channel;

gw_status gw_channel_start(gw_channel *channel, gw_message *message);

/* Reads what the peer has written, and writes what there is room for. */
gw_status gw_channel_advance(gw_channel *channel);

/* Takes a small message that gw_channel_advance() has found. */
bool gw_channel_try_receive(gw_channel *channel, gw_message *message);

/* Forgets the started messages. Count the cancellation in the rank's region first. */
void gw_channel_cancel(gw_channel *channel);

void gw_channel_close(gw_channel *channel);

#endif
