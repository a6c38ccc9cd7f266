/* A build without UCX's headers. */
#include "transport/ucx/ucx_transport.h"

gw_status gw_ucx_open(const gw_rendezvous *at, double timeout, gw_transport **transport)
{
    (void)at, (void)timeout, (void)transport;
    return gw_fail(GW_ERR_UNSUPPORTED, "an engine without MPI needs UCX, but Gradweave was built "
                                       "without it; install UCX's headers, and build again");
}
