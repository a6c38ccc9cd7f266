/*
 * The control channel: all that ranks tell each other besides a plan's payload. They can agree on
 * a value, and any of them can tell all of a failure.
 */
#ifndef GW_COMM_CONTROL_H
#define GW_COMM_CONTROL_H

#include "comm/transfer.h"

/* Agreeing, by dissemination */

enum {
    /* Peers in a round. A comm of up to one more needs one round, and knows who is missing. */
    GW_ROUND_PEERS = 7,
    GW_ROUND_VALUES = 1 + GW_ROUND_PEERS
};

typedef struct gw_agreement gw_agreement;

typedef struct gw_value_type {
    /* Merges into the first value. Commutative and associative; it may meet a value twice. */
    void (*merge)(const gw_agreement *agreement, const void *from);
    /* Optional. May change the message for the `nth` peer of a round; false leaves it out. */
    bool (*prepare)(gw_agreement *agreement, gw_message *message, int nth);
} gw_value_type;

/* The type whose result is every rank's value, each where gw_gathered_place() says. */
extern const gw_value_type gw_gathered;

extern const gw_value_type gw_bitwise_or;

struct gw_agreement {
    gw_comm *comm;
    int tag;
    const gw_value_type *type;
    void *values;
    size_t bytes;
    void (*done)(void *context);
    void *context;

    int64_t stride;
    atomic_int outstanding;
    gw_transfer transfers[2 * GW_ROUND_PEERS];
};

/*
 * Agreements that are undecided at the same time need different tags. `values` has this rank's
 * value of `bytes` first, where a merged result goes, and room for GW_ROUND_VALUES; or, to gather,
 * for all ranks'. `done` runs on any thread. The result is void if the comm has failed.
 */
void gw_agreement_set(gw_agreement *agreement, gw_comm *comm, int tag, const gw_value_type *type,
                      void *values, size_t bytes, void (*done)(void *context), void *context);

/* Collective. It may be started again once it is done. */
void gw_agreement_start(gw_agreement *agreement);

/* How many places before this rank `rank` comes, in a ring. The function is its own inverse. */
static inline int gw_gathered_place(const gw_comm *comm, int rank)
{
    return comm->rank - rank + (rank > comm->rank ? comm->size : 0);
}

/* Failing. The comm keeps the thread's last error, and its transfers complete at once, undone. */

/* For a failure that every rank finds by itself. */
void gw_comm_fail(gw_comm *comm, gw_status status);

/* Fails the comm on all ranks. Call it from a caller's thread, or from the progress thread. */
void gw_comm_abort(gw_comm *comm, gw_status status);

/* gw_comm_abort() from any thread. Unless the transport is concurrent, the abort is left pending.
 */
void gw_comm_abort_async(gw_comm *comm, gw_status status);

/* Sends a pending abort to all peers. Call only from a thread that may use the transport. */
void gw_comm_flush_abort(gw_comm *comm);

/* Fails the comm if a peer's abort has arrived. */
void gw_comm_receive_abort(gw_comm *comm);

/*
 * After a timeout: tells all that this rank was only waiting, listens for up to `seconds` for the
 * others to say the same, and adds a clause such as "; rank 2 did not answer".
 */
void gw_comm_name_silent(const gw_comm *comm, double seconds, gw_text *text);

/* Leaving: a barrier without a timeout, during which the rank serves no new call. */

void gw_comm_start_leaving(gw_comm *comm);

/* Polled. Also true once the comm has failed, which it does if a peer needs this rank. */
bool gw_comm_all_have_left(gw_comm *comm);

#endif
