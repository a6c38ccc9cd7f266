/* From a transport to a comm, and back. */
#ifndef GW_COMM_CONNECTION_H
#define GW_COMM_CONNECTION_H

#include "comm/comm.h"

/* Collective. Takes the transport whatever this returns. The comm has one reference. */
gw_status gw_comm_connect(gw_transport *transport, double timeout, gw_comm **comm);

/* Local, with no transfer under way. Closes the transport too. */
void gw_comm_free(gw_comm *comm);

#endif
