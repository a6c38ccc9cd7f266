/* The transport over UCX, for ranks that have no MPI. */
#ifndef GW_TRANSPORT_UCX_UCX_TRANSPORT_H
#define GW_TRANSPORT_UCX_UCX_TRANSPORT_H

#include "transport/transport.h"

#include <gradweave/rendezvous.h>

/* Collective. The transport comes connected. */
gw_status gw_ucx_open(const gw_rendezvous *at, double timeout, gw_transport **transport);

#endif
