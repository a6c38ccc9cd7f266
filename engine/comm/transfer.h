/*
 * The messages of all comms. Any thread may submit one, but only a thread that may use the
 * transports advances them. It serves every comm, so that a rank that waits in one engine never
 * holds up its peers in another.
 */
#ifndef GW_COMM_TRANSFER_H
#define GW_COMM_TRANSFER_H

#include "base/text.h"
#include "comm/comm.h"
#include "comm/wakeup.h"

typedef struct gw_transfer {
    gw_message message;
    gw_comm *comm;
    /* Called once, from any thread; also when the comm has failed and nothing moved. */
    void (*done)(struct gw_transfer *transfer);
    void *context;
    bool is_payload; /* a job of a plan, which is then its context */
    double started;  /* when; 0 unless the comm has an observer */
    struct gw_transfer *next;
} gw_transfer;

/* Who is woken for a new transfer: the callers that wait, or else the progress thread. */
extern atomic_int gw_waiting_callers;
extern gw_wakeup gw_progress_wakeup;

void gw_transfer_submit(gw_transfer *transfer);

/* Whether any transfer has yet to end. */
bool gw_transfers_pending(void);

/*
 * Starts what was submitted and completes what has ended. Returns whether anything happened.
 * `fail` gets a transport's error before any transfer is completed, and must fail the comm.
 */
bool gw_transfers_advance(void (*fail)(gw_comm *comm, gw_status status));

/* Completes the started transfers of a comm that has failed. Later ones never start. */
void gw_transfers_cancel(gw_comm *comm);

/* Adds ", waiting for ranks 1, 2" if the comm has transfers under way. */
void gw_transfers_name_peers(const gw_comm *comm, gw_text *text);

/* Adds "rank 1" or "ranks 1, 2": the comm's ranks whose flag is set, of which there is one. */
void gw_name_ranks(const gw_comm *comm, const bool *flags, gw_text *text);

#endif
