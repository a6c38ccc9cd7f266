/* How ranks that share only a store come to have a mesh. */
#ifndef GW_TRANSPORT_UCX_MEETING_H
#define GW_TRANSPORT_UCX_MEETING_H

#include "transport/ucx/mesh.h"

#include <gradweave/rendezvous.h>

/* Collective. If one rank cannot listen, all return its error. */
gw_status gw_meet(const gw_rendezvous *at, double timeout, gw_mesh **mesh);

#endif
