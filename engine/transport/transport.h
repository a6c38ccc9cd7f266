/*
 * Moving bytes between the ranks of a group. Each folder beside this file implements it, and
 * passes tests/transport/conformance.c.
 *
 * A receive takes the oldest send of its peer that has its tag, and must have room for it.
 */
#ifndef GW_TRANSPORT_TRANSPORT_H
#define GW_TRANSPORT_TRANSPORT_H

#include "base/array.h"
#include "base/error.h"
#include "base/option_table.h"

enum {
    GW_ANY_PEER = -1,
    GW_MOST_SMALL_BYTES = 63 << 10 /* just under the eager limit of MPI over TCP */
};

/* A GPU's memory. A thread enters it before it lets a library touch it, and always leaves again. */
typedef struct gw_address_space {
    int gpu;
    gw_status (*enter)(int gpu, void **previous);
    void (*leave)(void *previous);
    struct gw_allocator *allocator;
} gw_address_space;

/* One send or receive. It and its data belong to the transport until it has ended. */
typedef struct gw_message {
    bool is_send;
    int peer, tag;
    void *data;
    size_t bytes;                  /* of a receive: its room, and afterwards what has arrived */
    const gw_address_space *space; /* NULL for the host's memory */
    bool may_go_direct; /* between GPUs, which takes a handshake; the same at both ends */

    /* The transport's own. */
    struct gw_message *next;
    size_t place, moved;
    uint64_t id;
} gw_message;

/* Hears of a message's end. It must not call the transport. */
typedef void (*gw_message_fn)(gw_message *message, gw_status status, void *context);

typedef struct gw_transport gw_transport;

/* Only one thread at a time may be in start(), test() or cancel(). Only split() waits for peers. */
typedef struct gw_transport_ops {
    /* Fails unless this thread may make the other calls now. */
    gw_status (*check)(void);
    /* Works on connecting the ranks. Until `*connected` is set, no message may be started. */
    gw_status (*connect)(gw_transport *t, bool *connected);
    /* Whether it takes messages with both ends on GPUs. `guess` stands if it cannot tell. */
    bool (*takes_gpu_memory)(bool guess);

    gw_status (*start)(gw_transport *t, gw_message *message);
    /* Advances the started messages, and reports their ends. With none left, no peer needs it. */
    gw_status (*test)(gw_transport *t, gw_message_fn ended, void *context);
    /* Ends all started messages. False if some of their data may be touched even so, for ever. */
    bool (*cancel)(gw_transport *t, gw_message_fn ended, void *context);

    /*
     * Sends a copy of a few bytes as best it can, even after cancel(). GW_ANY_PEER is all others.
     * Started messages may overtake it, so it needs a tag of its own.
     */
    void (*notify)(gw_transport *t, int to, int tag, const void *data, size_t bytes);
    /* Receives a small message only if it is here, from GW_ANY_PEER too. Sets peer and bytes. */
    bool (*try_receive)(gw_transport *t, gw_message *message);
    /* Whether a message is here that no receive has been started for. */
    bool (*has_unreceived)(gw_transport *t);
    /* Optional. A peer that has died, as far as the last of those two calls could tell, or -1. */
    int (*lost_peer)(gw_transport *t);

    /* Both optional, and for any thread. Zeroed memory whose messages cost less, or else NULL. */
    void *(*allocate)(gw_transport *t, size_t bytes);
    void (*release)(gw_transport *t, void *memory);

    /* Collective. Makes a transport of the `count` ranks that give the same list, in its order. */
    gw_status (*split)(gw_transport *t, const int *ranks, int count, gw_transport **part);
    /* Local, with no message started. Unless `drained`, peers' messages may be left unreceived. */
    void (*close)(gw_transport *t, bool drained);
} gw_transport_ops;

/* The first member of each implementation's own struct. */
struct gw_transport {
    const gw_transport_ops *ops;
    int rank, size;
    int last_tag;
    bool concurrent; /* any thread may call it, beside the application's own communication */
    bool funneled;   /* only one thread ever passes check() */
    bool in_process; /* its ranks are threads */
    size_t
        small_bytes; /* the most that try_receive() takes, and that is sent without a handshake */
    size_t progress; /* test() may change it, to say that messages have moved without ending */
    GW_ARRAY(gw_message *) started;
    gw_transport_id id; /* of the innermost */
};

static inline int gw_lost_peer(gw_transport *t)
{
    return t->ops->lost_peer != NULL ? t->ops->lost_peer(t) : -1;
}

#endif
