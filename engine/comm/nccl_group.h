/* Making an NCCL communicator of some of a comm's ranks. */
#ifndef GW_COMM_NCCL_GROUP_H
#define GW_COMM_NCCL_GROUP_H

#include "comm/comm.h"
#include "transport/device/nccl_rounds.h"

/*
 * Collective. `rank_of` gives each rank's place in it, or -1; those get no `rounds`. It fails on
 * all ranks or on none, and the comm stays usable if NCCL is missing, refuses or hangs.
 */
gw_status gw_comm_join_nccl(gw_comm *comm, gw_status status, const int *rank_of, int gpu,
                            double timeout, gw_nccl_rounds **rounds);

#endif
