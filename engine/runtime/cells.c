/*
 * A plan's memory, and the StarPU handle of each of its cells.
 *
 * A handle only orders the jobs that use its cell, and holds no address. So a buffer moves for
 * free, and StarPU has nothing to copy or to allocate on a GPU.
 */
#include "graphs/compile/call_cuda.h"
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

/* Arenas */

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

static gw_status await_stream(const gw_plan *plan, const gw_gpu_plan *gpu_plan)
{
    return gw_device_await(gpu_plan->device, plan->comm, gpu_plan->stream, plan->timeout);
}

/* Makes a zeroed arena on the GPU of `gpu_plan`, or else on the host. Free it in any case. */
static gw_status allocate(const gw_plan *plan, const gw_gpu_plan *gpu_plan, size_t bytes,
                          gw_arena *arena)
{
    if (gpu_plan == NULL)
        return allocate_on_host(bytes, (void **)&arena->data);

    *arena = (gw_arena){NULL, gpu_plan->device, gpu_plan->direct};
    GW_TRY(gw_allocator_take(&arena->device->allocator,
                             arena->sendable ? GW_MEMORY_SENDABLE : GW_MEMORY_PRIVATE, bytes,
                             (void **)&arena->data));
    GW_TRY(gw_cuda.zero(arena->device->ordinal, gpu_plan->stream, arena->data, bytes));
    return await_stream(plan, gpu_plan);
}

/* Most messages start or end in scratch, so the transport is asked for it first. */
static gw_status allocate_scratch(const gw_plan *plan, const gw_gpu_plan *gpu_plan, size_t bytes,
                                  gw_arena *arena)
{
    gw_transport *t = plan->comm->transport;

    if (gpu_plan == NULL && t->ops->allocate != NULL && bytes <= LARGEST_BORROWED)
        arena->borrowed = (arena->data = t->ops->allocate(t, bytes)) != NULL;
    return arena->borrowed ? GW_OK : allocate(plan, gpu_plan, bytes, arena);
}

gw_status gw_arena_allocate(const gw_plan *plan, size_t bytes, gw_arena *arena)
{
    return allocate(plan, plan->gpu_plan, bytes, arena);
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

/* Blocks. The two are on different devices. */
static gw_status copy_arena(gw_arena to, gw_arena from, size_t bytes)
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

/* A failure leaves the state as it was. */
static gw_status move_state(const gw_plan *plan, const gw_gpu_plan *gpu_plan, gw_device *device)
{
    const size_t bytes = plan->program.state_bytes;
    gw_arena *old = &plan->state->memory;
    gw_arena moved = {0};

    if (bytes == 0 || (old->data != NULL && old->device == device))
        return GW_OK;
    gw_status status = allocate(plan, gpu_plan, bytes, &moved);
    if (status == GW_OK && old->data != NULL)
        status = copy_arena(moved, *old, bytes);
    gw_arena_free(plan->comm, status == GW_OK ? *old : moved);
    if (status == GW_OK)
        *old = moved;
    return status;
}

void gw_cells_replace_scratch(gw_plan *plan, gw_arena scratch)
{
    gw_arena_free(plan->comm, plan->scratch);
    plan->scratch = scratch;
    for (size_t i = 0; i < plan->depth; i++)
        plan->slots[i].scratch = scratch.data + i * plan->program.scratch_bytes;
}

gw_status gw_cells_move(gw_plan *plan, gw_device *device)
{
    if (plan->scratch.data != NULL && device == plan->device)
        return GW_OK;
    const size_t bytes = plan->depth * plan->program.scratch_bytes;
    gw_gpu_plan *gpu_plan = NULL;
    gw_arena scratch = {0};

    gw_status status = plan->gpu_plan != NULL ? await_stream(plan, plan->gpu_plan) : GW_OK;
    if (status == GW_OK && device != NULL)
        status = gw_gpu_plan_open(plan, device, &gpu_plan);
    if (status == GW_OK)
        status = allocate_scratch(plan, gpu_plan, GW_MAX(bytes, 1), &scratch);
    if (status == GW_OK)
        status = move_state(plan, gpu_plan, device);
    if (status == GW_OK)
        gw_cells_replace_scratch(plan, scratch);
    else
        gw_arena_free(plan->comm, scratch);
    gw_gpu_plan_close(plan->comm, status == GW_OK ? plan->gpu_plan : gpu_plan);
    if (status == GW_ERR_MEMORY)
        return gw_fail(status, "out of memory for %s, which needs %zu bytes on %s: %s", plan->name,
                       bytes + plan->program.state_bytes, gw_device_name(device).chars,
                       gw_last_error());
    if (status != GW_OK)
        return status;

    plan->device = device;
    plan->gpu_plan = gpu_plan;
    return GW_OK;
}

/* Handles */

static bool owns_handle(const gw_slot *slot, size_t cell)
{
    return slot == slot->plan->slots || slot->plan->program.cells.at[cell].storage == GW_SCRATCH;
}

gw_status gw_cells_allocate(gw_plan *plan, gw_device *device)
{
    const size_t cells = plan->program.cells.count;
    bool ok = true;

    for (gw_slot *slot = plan->slots; ok && slot < plan->slots + plan->depth; slot++) {
        ok = (slot->handles = gw_zeroed(cells, sizeof(gw_handle))) != NULL;
        for (size_t i = 0; ok && i < cells; i++) {
            slot->handles[i] = owns_handle(slot, i) ? gw_handle_take() : plan->slots->handles[i];
            ok = slot->handles[i] != NULL;
        }
    }

    const gw_status status = ok ? gw_cells_move(plan, device) : gw_fail_memory("a plan's cells");
    if (status == GW_OK)
        plan->comm->counters[GW_ENGINE_PLAN_BYTES] += gw_plan_bytes(&plan->program, plan->depth);
    return status;
}

void gw_cells_free(gw_plan *plan)
{
    for (size_t number = 0; number < plan->depth; number++) {
        const gw_slot *slot = &plan->slots[number];
        for (size_t i = 0; slot->handles != NULL && i < plan->program.cells.count; i++)
            if (owns_handle(slot, i))
                gw_handle_return(slot->handles[i]);
        free(slot->handles);
    }
    if (plan->scratch.data != NULL)
        plan->comm->counters[GW_ENGINE_PLAN_BYTES] -= gw_plan_bytes(&plan->program, plan->depth);
    gw_arena_free(plan->comm, plan->scratch);
    gw_arena_free(plan->comm, plan->own_state.memory);
    gw_gpu_plan_close(plan->comm, plan->gpu_plan);
}

/* Binding */

static gw_status follow_buffers(gw_plan *plan)
{
    const gw_program *program = &plan->program;
    gw_residence residence = {0};
    gw_status status = GW_OK;
    int32_t last = 0;

    for (size_t i = 0; status == GW_OK && i < program->cells.count; i++) {
        const gw_cell *cell = &program->cells.at[i];
        if (cell->storage != GW_CALLER || cell->bytes == 0 || cell->buffer == last)
            continue;
        last = cell->buffer;
        status = gw_residence_add(&residence, program->buffers.at[last - 1].name,
                                  plan->binding.addresses[last - 1]);
    }
    if (status == GW_OK && residence.first_name != NULL)
        status = gw_cells_move(plan, residence.device);
    return status == GW_OK && plan->device == NULL ? gw_program_check_host(program) : status;
}

gw_status gw_cells_rebind(gw_plan *plan)
{
    if (!plan->binding.stale)
        return GW_OK;
    GW_TRY(gw_binding_resolve(&plan->program, &plan->binding));

    const gw_status status = follow_buffers(plan);
    if (status == GW_OK)
        return GW_OK;
    /* No negotiation follows, at which the peers could hear of it. */
    gw_comm_abort(plan->comm, status);
    return gw_error_raise(&plan->comm->failure);
}
