/*
 * An order of NCCL's transfers that all ranks share.
 *
 * NCCL has no tags, and its kernels block their stream until the peer's have run. So transfers go
 * in numbered rounds. Each round is one group, and a rank launches those that it has a part in, in
 * ascending order. The lowest unfinished round can then always finish.
 *
 * Only a transfer's two ends agree on its round, as in Skeen's atomic multicast: each proposes the
 * first that it has not closed, and the later one holds. A rank launches a round once no unsettled
 * proposal could still join or precede it.
 */
#ifndef GW_TRANSPORT_DEVICE_NCCL_ROUNDS_H
#define GW_TRANSPORT_DEVICE_NCCL_ROUNDS_H

#include "transport/device/nccl_worker.h"
#include "transport/transport.h"

typedef struct gw_nccl_transfer {
    enum {
        GW_NCCL_UNUSED,
        GW_NCCL_PROPOSED,
        GW_NCCL_SETTLED,
        GW_NCCL_LAUNCHED
    } state;
    uint64_t round;
    const gw_message *message;
    struct gw_nccl_transfer *next;
} gw_nccl_transfer;

typedef struct gw_nccl_rounds {
    gw_nccl_worker *worker;
    gw_nccl_transfer *transfers; /* that have not ended */
    uint64_t closed;             /* the last round that takes no new proposals */
    bool is_running;
    int rank_of[]; /* by the transport's rank: that in NCCL's communicator, or -1 */
} gw_nccl_rounds;

static inline int gw_nccl_gpu(const gw_nccl_rounds *rounds)
{
    return rounds->worker->member.gpu;
}

/* Returns the round, which is `earliest` or later. No two transfers may share peer, tag and
 * direction. */
uint64_t gw_nccl_propose(gw_nccl_rounds *rounds, gw_nccl_transfer *transfer,
                         const gw_message *message, uint64_t earliest);

/* Once the other end is bound to learn the round with no more work of this rank's. */
static inline void gw_nccl_settle(gw_nccl_transfer *transfer, uint64_t round)
{
    transfer->state = GW_NCCL_SETTLED;
    transfer->round = round;
}

/* Whether it is settled, but has not ended. */
static inline bool gw_nccl_is_due(const gw_nccl_transfer *transfer)
{
    return transfer->state >= GW_NCCL_SETTLED;
}

gw_status gw_nccl_advance(gw_nccl_rounds *rounds);

/* Forgets all transfers, and aborts the communicator if there were any. False if a kernel may run
 * on. */
bool gw_nccl_cancel(gw_nccl_rounds *rounds);

/* `rounds` may be NULL. */
void gw_nccl_close(gw_nccl_rounds *rounds, bool is_patient);

#endif
