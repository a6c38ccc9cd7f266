/*
 * Non-blocking MPI messages for the whole process.
 *
 * Any thread may submit one; only threads that may call MPI make progress. There is one list for
 * all engines, so that a rank waiting in one never holds up its peers in another.
 */
#ifndef GW_TRANSPORT_TRANSPORT_H
#define GW_TRANSPORT_TRANSPORT_H

#include "base/text.h"
#include "comm/comm.h"

typedef struct gw_transfer {
    gw_comm *comm;
    bool is_send;
    int peer, tag;
    void *data;
    const struct gw_device *device; /* that holds the data, or NULL */
    size_t bytes;                   /* a receive's room, and afterwards what arrived */

    /* Called once, from any thread; also when the comm has failed and nothing moved. */
    void (*done)(struct gw_transfer *transfer);
    void *context;

    const struct gw_task *task; /* for a trace; NULL unless it is a plan's */
    double posted;              /* when; 0 unless it is traced */
    struct gw_transfer *next;
} gw_transfer;

void gw_transport_submit(gw_transfer *transfer);

/* Posts what was submitted and completes what has ended. Returns whether anything happened. */
bool gw_transport_progress(void);

/* Whether any transfer is still to be completed. */
bool gw_transport_pending(void);

/* Completes the posted transfers of a comm that has failed. */
void gw_transport_abandon(gw_comm *comm);

/* Adds ", waiting for ranks 1, 2" if the comm has transfers posted. */
void gw_transport_name_peers(const gw_comm *comm, gw_text *text);

#endif
