/* Moving the messages between the ranks of a host to shared memory. */
#ifndef GW_COMM_NEIGHBOURS_H
#define GW_COMM_NEIGHBOURS_H

#include "comm/comm.h"

/*
 * Collective, with no transfer under way. `host` lists this rank and its neighbours, alike on each.
 * A pair that cannot share memory stays on the transport that it has.
 */
gw_status gw_comm_share_memory(gw_comm *comm, const int *host, int count);

#endif
