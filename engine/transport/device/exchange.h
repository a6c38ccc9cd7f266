/*
 * One message of the device transport, as a chain of steps.
 *
 * Between linked ranks, a message with tag t has the inner tags 2t, from its sender, and 2t + 1,
 * back. Messages with the same peer, tag and direction take turns, so the inner order is theirs.
 *
 *   the sender    offers the ways that are open to it; from the host's memory, the payload follows
 *   the receiver  answers with the way, which for IPC says that it has its copy
 *   the sender    sends the payload, or for NCCL the round in which it will, and then that it has
 */
#ifndef GW_TRANSPORT_DEVICE_EXCHANGE_H
#define GW_TRANSPORT_DEVICE_EXCHANGE_H

#include "transport/device/state.h"

typedef struct gw_exchange gw_exchange;
typedef gw_status (*gw_exchange_step)(gw_exchange *x);

/* A message of the inner transport. */
typedef struct gw_leg {
    gw_message message;
    gw_exchange *exchange;
} gw_leg;

struct gw_exchange {
    gw_device_transport *transport;
    gw_message *message;
    bool has_two_tags;
    gw_exchange *successor; /* whose turn is next */

    /* The next step, or the end if it is NULL, waits for these. */
    gw_exchange_step next;
    int awaited; /* legs, and the exchange whose turn it is */
    gw_copy copy;
    gw_nccl_transfer nccl;
    bool needs_calm; /* no NCCL kernel: its peer may wait for a step that this one would hold up */

    gw_leg forth, back, payload;
    struct {
        size_t bytes;
        gw_ways ways; /* none for the host's memory */
        gw_ipc_address address;
    } offer;
    struct {
        gw_gpu_transport way;
        uint64_t round;
    } answer;
    uint64_t round;
    void *bounce;    /* of the message's allocator: pinned, or on the GPU for a peer to map */
    bool is_offered; /* the peer may be reading the data */
};

/* The first step. */
gw_status gw_exchange_begin(gw_exchange *x);

/* Gives `bounce` back. */
void gw_exchange_drop_bounce(gw_exchange *x);

#endif
