#include "comm/comm.h"

#include <stdlib.h>

gw_status gw_comm_check_thread(const gw_comm *comm)
{
    GW_TRY(gw_fork_check());
    return comm->transport->ops->check();
}

gw_status gw_comm_check(const gw_comm *comm)
{
    if (comm->failed)
        return gw_fail(GW_ERR_STATE, "the engine has failed and can only be destroyed: %s",
                       comm->failure.text);
    return gw_comm_check_thread(comm);
}

void gw_comm_dispose(const gw_comm *comm, void *memory)
{
    (comm->buffers_held ? gw_abandon : free)(memory);
}

gw_status gw_comm_take_tags(gw_comm *comm, uint64_t count, int *first)
{
    const gw_range all = {GW_FIRST_FREE_TAG, (size_t)comm->transport->last_tag - GW_FIRST_FREE_TAG};
    size_t taken = 0;

    if (!gw_array_reserve(&comm->tags, 1))
        return gw_fail_memory("a plan's tags");
    if (!gw_ranges_take(&comm->tags, all, count, &taken))
        return gw_fail(GW_ERR_UNSUPPORTED,
                       "the plans need more than %d tags; raise `chunk` or free some plans",
                       comm->transport->last_tag);
    *first = (int)taken;
    return GW_OK;
}

void gw_comm_return_tags(gw_comm *comm, int first)
{
    gw_ranges_return(&comm->tags, (size_t)first);
}
