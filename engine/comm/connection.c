#include "comm/connection.h"

#include "comm/negotiation.h"

#include <stdlib.h>

static bool is_connected(void *context)
{
    gw_comm *comm = context;
    bool connected = false;
    const gw_status status = comm->transport->ops->connect(comm->transport, &connected);

    if (status != GW_OK)
        gw_comm_fail(comm, status);
    return connected || comm->failed;
}

gw_status gw_comm_connect(gw_transport *transport, double timeout, gw_comm **comm)
{
    gw_comm *made = malloc(sizeof *made);
    if (made == NULL) {
        transport->ops->close(transport, false);
        return gw_fail_memory("an engine");
    }

    *made = (gw_comm){transport,
                      transport->rank,
                      transport->size,
                      timeout,
                      .references = 1,
                      .negotiator = gw_negotiator_create(),
                      .failure_lock = PTHREAD_MUTEX_INITIALIZER};
    if (made->negotiator == NULL)
        gw_comm_fail(made, gw_fail_memory("an engine"));
    gw_wait(&(gw_waiting){made, timeout, is_connected, NULL, made,
                          "gw_engine_create, which not every rank has called"});

    const gw_status status = gw_error_raise(&made->failure);
    if (status == GW_OK)
        *comm = made;
    else
        gw_comm_free(made);
    return status;
}

void gw_comm_free(gw_comm *comm)
{
    comm->transport->ops->close(comm->transport, !comm->failed);
    free(comm->tags.at);
    free(comm->known_as);
    gw_negotiator_destroy(comm);
    free(comm);
}
