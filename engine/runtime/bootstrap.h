/* A comm that can run plans: with a topology, a share of the process's StarPU, and its trace. */
#ifndef GW_RUNTIME_BOOTSTRAP_H
#define GW_RUNTIME_BOOTSTRAP_H

#include "base/options.h"
#include "comm/comm.h"

/*
 * Collective. Takes the transport whatever this returns. `status` is this rank's so far: if any
 * has failed, all do.
 */
gw_status gw_bootstrap(gw_transport *transport, gw_status status, const gw_options *options,
                       gw_comm **comm);

static inline gw_comm *gw_comm_retain(gw_comm *comm)
{
    comm->references++;
    return comm;
}

void gw_comm_release(gw_comm *comm);

#endif
