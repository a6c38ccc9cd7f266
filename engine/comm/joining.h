/* The collective steps by which ranks become a comm. Each gives up at the comm's timeout. */
#ifndef GW_COMM_JOINING_H
#define GW_COMM_JOINING_H

#include "comm/comm.h"

/* Gives the comm its own duplicate of `mpi`. */
gw_status gw_comm_connect(gw_comm *comm, MPI_Comm mpi);

/*
 * Gives the comm its topology, and joins the session with workers on this rank's own cores.
 * `mine` is this rank's failure so far: if any rank has one, all fail.
 */
gw_status gw_comm_settle(gw_comm *comm, const gw_options *options, gw_error *mine);

#endif
