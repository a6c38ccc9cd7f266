/* The parts of the checker. Its callers need only <gradweave/check.h>. */
#ifndef GW_GRAPHS_VERIFY_CHECK_H
#define GW_GRAPHS_VERIFY_CHECK_H

#include "graphs/ir/places.h"

#include <gradweave/check.h>

/* gw_graph_check(), which leaves `places` for further passes. Free them whatever it returns. */
gw_status gw_check_graph(const gw_graph *graph, gw_places *places);

/* One rank's end of a transfer. */
typedef struct gw_end {
    uint32_t node; /* its index in the graph */
    int32_t peer;
    uint32_t sequence; /* among the transfers in this direction with that peer: the tag */
    bool sends;
} gw_end;

/* A rank's ends that are still to complete, in its own order. */
typedef struct gw_queue {
    gw_end *next, *stop;
} gw_queue;

typedef struct gw_traffic {
    gw_queue *queues; /* by rank */
    gw_end *ends;
} gw_traffic;

/* `graph` must store all ranks. Free `traffic` whatever this returns. */
gw_status gw_traffic_make(const gw_graph *graph, gw_traffic *traffic);
void gw_traffic_free(gw_traffic *traffic);

/* Empties the queues by rendezvous, or says why that cannot be done. */
gw_status gw_traffic_drain(const gw_graph *graph, gw_traffic *traffic);

#endif
