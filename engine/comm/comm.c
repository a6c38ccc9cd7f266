#include "comm/comm.h"

#include <stdlib.h>
#include <string.h>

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
    int64_t free_from = GW_FIRST_FREE_TAG;
    size_t place = 0;

    for (; place < comm->tags.count; place++) {
        const gw_tag_range *next = &comm->tags.at[place];
        if ((uint64_t)(next->first - free_from) >= count)
            break;
        free_from = (int64_t)next->first + next->count;
    }
    if ((uint64_t)free_from + count > (uint64_t)comm->transport->last_tag)
        return gw_fail(GW_ERR_UNSUPPORTED,
                       "the plans need more than %d tags; raise `chunk` or free some plans",
                       comm->transport->last_tag);
    if (!gw_array_reserve(&comm->tags, 1))
        return gw_fail_memory("a plan's tags");

    gw_tag_range *range = &comm->tags.at[place];
    memmove(range + 1, range, (comm->tags.count++ - place) * sizeof *range);
    *range = (gw_tag_range){(int)free_from, (int)count};
    *first = range->first;
    return GW_OK;
}

void gw_comm_return_tags(gw_comm *comm, int first)
{
    for (size_t place = 0; place < comm->tags.count; place++) {
        gw_tag_range *range = &comm->tags.at[place];
        if (range->first == first) {
            memmove(range, range + 1, (--comm->tags.count - place) * sizeof *range);
            return;
        }
    }
}
