/*
 * A transport whose ranks are threads of one process, with faults on demand. It is as unforgiving
 * as a transport may be: no send ends before it has been received.
 */
#ifndef GW_TRANSPORT_LOCAL_LOCAL_TRANSPORT_H
#define GW_TRANSPORT_LOCAL_LOCAL_TRANSPORT_H

#include "transport/transport.h"

typedef struct gw_network gw_network;

/* Each message ends up to `delay` seconds late, as drawn from `seed`. NULL if memory runs out. */
gw_network *gw_network_create(int ranks, uint64_t seed, double delay);

/* Once its transports have been closed. */
void gw_network_destroy(gw_network *network);

/* Once for each rank. */
gw_status gw_network_open(gw_network *network, int rank, gw_transport **transport);

/* Makes the `nth` message that `rank` starts from now on fail, counting from 1; 0 for none. */
void gw_network_fail(gw_network *network, int rank, int nth);

/* Whether that message has been started. */
bool gw_network_has_failed(gw_network *network);

#endif
