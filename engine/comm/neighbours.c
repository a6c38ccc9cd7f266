#include "comm/neighbours.h"

#include "comm/negotiation.h"
#include "transport/shm/shm_transport.h"

static gw_status map_neighbours(gw_comm *comm, gw_shm *shm, gw_region_address own, const int *host,
                                int count)
{
    const gw_signature signature = gw_signature_make("gw_engine_create", NULL);
    gw_region_address *all = gw_zeroed((size_t)comm->size, sizeof *all);
    if (all == NULL) {
        gw_comm_abort(comm, gw_fail_memory("an engine"));
        return gw_comm_status(comm);
    }

    all[0] = own;
    const gw_status status =
        gw_agree(comm, GW_TAG_BOOTSTRAP, &gw_gathered, all, sizeof *all, "gw_engine_create");
    for (int place = 0; status == GW_OK && shm != NULL && place < count; place++)
        gw_shm_map(shm, place, all[gw_gathered_place(comm, host[place])]);
    gw_comm_dispose(comm, all);
    /* After this, both ranks of a pair see whether both have mapped. */
    return status == GW_OK ? gw_negotiate(comm, GW_OK, &signature, comm->timeout, NULL) : status;
}

gw_status gw_comm_share_memory(gw_comm *comm, const int *host, int count)
{
    gw_region_address own = {0};
    gw_shm *shm = count > 1 ? gw_shm_create(comm->transport, host, count, &own) : NULL;
    const gw_status status = map_neighbours(comm, shm, own, host, count);

    if (shm != NULL && status == GW_OK)
        comm->transport = gw_shm_open(shm);
    else if (shm != NULL)
        gw_shm_destroy(shm);
    return status;
}
