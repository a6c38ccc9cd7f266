/*
 * How the ranks of a pipeline learn how a step went, and that it is still going.
 *
 * They merge their reports in rounds, until one finds every rank done. A rank joins a round when
 * it is done, or when the last was a quarter of the timeout ago. So a step usually has one round,
 * and a rank that waits for many long passes elsewhere still hears that its peers are alive.
 */
#ifndef GW_PIPELINE_MUSTER_H
#define GW_PIPELINE_MUSTER_H

#include "comm/gossip.h"
#include "graphs/pipeline/schedule.h"

/* A pass worth reporting. Zeroed, there is none. */
typedef struct gw_incident {
    gw_turn turn;
    int32_t rank;
    int32_t result; /* of one that failed */
    double seconds; /* of one that is running, so far */
} gw_incident;

/* A codec that failed in a stage's sync. Zeroed, there is none. */
typedef struct gw_miscoding {
    int32_t stage, rank, result;
} gw_miscoding;

typedef struct gw_report {
    int32_t busy;
    int32_t nonfinite;
    double stillness;    /* seconds in which nothing has got done */
    gw_incident failure; /* the earliest in the schedule */
    gw_incident longest;
    gw_miscoding miscoding; /* of the first such stage */
} gw_report;

typedef struct gw_muster {
    double interval, last_round;
    bool joined; /* a round, whose result has not been taken */
    atomic_bool ended;
    gw_gossip gossip;
    gw_report reports[1 + GW_GOSSIP_PEERS];
} gw_muster;

/* All ranks call this at the same point. `timeout` is the shortest that any of them has. */
gw_status gw_muster_create(gw_comm *comm, double timeout, gw_muster **muster);
void gw_muster_destroy(gw_muster *muster);

/* Joins the next round with `own`, if it is time to. */
void gw_muster_offer(gw_muster *muster, const gw_report *own);

/* Once for each round that has ended, gives the merged report, which is void on a failed comm. */
bool gw_muster_take(gw_muster *muster, gw_report *all);

#endif
