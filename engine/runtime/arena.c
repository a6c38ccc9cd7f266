/* A plan's blocks of memory, on the host or on a GPU. */
#include "runtime/cuda/gpu_plan.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum {
    CACHE_LINE = 64,
    HUGE_PAGE = 2 << 20,
    /* Larger scratch is mostly not messages, and needs huge pages more. */
    LARGEST_BORROWED = 32 << 20
};

/* Kernels stream through residuals, and run markedly faster on huge pages. */
static gw_status allocate_on_host(size_t bytes, void **data)
{
    if (posix_memalign(data, bytes >= HUGE_PAGE ? HUGE_PAGE : CACHE_LINE, bytes) != 0)
        return gw_fail(GW_ERR_MEMORY, "the system refused them");
    if (bytes >= HUGE_PAGE)
        madvise(*data, bytes - bytes % HUGE_PAGE, MADV_HUGEPAGE);
    memset(*data, 0, bytes);
    return GW_OK;
}

gw_status gw_arena_allocate(const gw_plan *plan, size_t bytes, gw_arena *arena)
{
    const gw_gpu_plan *gpu_plan = plan->gpu_plan;

    if (plan->device == NULL)
        return allocate_on_host(bytes, (void **)&arena->data);

    *arena = (gw_arena){NULL, plan->device, gpu_plan->has_direct_links};
    GW_TRY(gw_allocator_take(&plan->device->allocator,
                             arena->sendable ? GW_MEMORY_SENDABLE : GW_MEMORY_PRIVATE, bytes,
                             (void **)&arena->data));
    GW_TRY(gw_cuda.zero(plan->device->ordinal, gpu_plan->stream, arena->data, bytes));
    return gw_device_await(plan->device, plan->comm, gpu_plan->stream, plan->timeout);
}

/* Most messages start or end in scratch, so the transport is asked for it first. */
gw_status gw_arena_allocate_scratch(const gw_plan *plan, size_t bytes, gw_arena *arena)
{
    gw_transport *t = plan->comm->transport;

    if (plan->device == NULL && t->ops->allocate != NULL && bytes <= LARGEST_BORROWED)
        arena->borrowed = (arena->data = t->ops->allocate(t, bytes)) != NULL;
    return arena->borrowed ? GW_OK : gw_arena_allocate(plan, bytes, arena);
}

void gw_arena_free(const gw_comm *comm, gw_arena arena)
{
    if (arena.borrowed && !comm->buffers_held)
        comm->transport->ops->release(comm->transport, arena.data);
    else if (!arena.borrowed && arena.device == NULL)
        gw_comm_dispose(comm, arena.data);
    else if (!arena.borrowed && !(arena.sendable && comm->buffers_held))
        gw_device_release(arena.device, comm, arena.data);
}

gw_status gw_arena_copy(gw_arena to, gw_arena from, size_t bytes)
{
    if (to.device == NULL || from.device == NULL)
        return gw_device_copy(to.device != NULL ? to.device : from.device, to.data, from.data,
                              bytes);

    /* One GPU cannot reach another's pool. */
    void *between = malloc(bytes);
    gw_status status = between != NULL ? gw_device_copy(from.device, between, from.data, bytes)
                                       : gw_fail_memory("moving a plan to another GPU");
    if (status == GW_OK)
        status = gw_device_copy(to.device, to.data, between, bytes);
    free(between);
    return status;
}
