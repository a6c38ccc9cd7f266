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
    HUGE_PAGE = 2 << 20
};

/* Arenas: the state, and then the scratch of each slot. */

static size_t arena_bytes(const gw_plan *plan)
{
    return plan->program.state_bytes + plan->depth * plan->program.scratch_bytes;
}

static void point_at(gw_plan *plan, char *arena)
{
    plan->state = arena;
    for (size_t i = 0; i < plan->depth; i++)
        plan->slots[i].scratch =
            arena + plan->program.state_bytes + i * plan->program.scratch_bytes;
}

/* Kernels stream through residuals, and run markedly faster on huge pages. */
static gw_status allocate_on_host(const gw_plan *plan, void **arena)
{
    const size_t bytes = arena_bytes(plan);

    if (posix_memalign(arena, bytes >= HUGE_PAGE ? HUGE_PAGE : CACHE_LINE, GW_MAX(bytes, 1)) != 0)
        return gw_fail(GW_ERR_MEMORY, "out of memory for %s, which needs %zu bytes", plan->name,
                       bytes);
    if (bytes >= HUGE_PAGE)
        madvise(*arena, bytes - bytes % HUGE_PAGE, MADV_HUGEPAGE);
    memset(*arena, 0, bytes);
    return GW_OK;
}

static gw_status await_stream(const gw_plan *plan, const gw_gpu_plan *gpu_plan)
{
    return gw_device_await(gpu_plan->device, plan->comm, gpu_plan->stream, plan->timeout);
}

static gw_status allocate_on_gpu(const gw_plan *plan, gw_device *device, gw_gpu_plan **gpu_plan,
                                 void **arena)
{
    const size_t bytes = GW_MAX(arena_bytes(plan), 1);
    gw_status status = gw_gpu_plan_open(plan, device, gpu_plan);

    if (status == GW_OK)
        status = gw_allocator_take(&device->allocator,
                                   (*gpu_plan)->direct ? GW_MEMORY_SENDABLE : GW_MEMORY_PRIVATE,
                                   bytes, arena);
    if (status == GW_OK)
        status = gw_cuda.zero(device->ordinal, (*gpu_plan)->stream, *arena, bytes);
    if (status == GW_OK)
        status = await_stream(plan, *gpu_plan);
    if (status == GW_ERR_MEMORY)
        return gw_fail(status, "out of memory for %s, which needs %zu bytes on GPU %d: %s",
                       plan->name, bytes, device->ordinal, gw_last_error());
    return status;
}

/* No queued work may use it, unless that has been given up on. */
static void free_arena(const gw_comm *comm, gw_gpu_plan *gpu_plan, void *arena)
{
    if (gpu_plan == NULL)
        gw_comm_dispose(comm, arena);
    else if (!(gpu_plan->direct && comm->buffers_held))
        gw_device_release(gpu_plan->device, comm, arena);
    gw_gpu_plan_close(comm, gpu_plan);
}

/* Blocks. One of the two is on the host, and the other on the GPU. */
static gw_status copy_through(const gw_plan *plan, const gw_gpu_plan *gpu_plan, void *to,
                              const void *from, size_t bytes)
{
    const gw_status status = await_stream(plan, gpu_plan);
    return status == GW_OK ? gw_device_copy(gpu_plan->device, to, from, bytes) : status;
}

static gw_status carry_state(const gw_plan *plan, const gw_gpu_plan *gpu_plan, void *arena)
{
    const size_t bytes = plan->program.state_bytes;
    if (gpu_plan == NULL || plan->gpu_plan == NULL)
        return copy_through(plan, gpu_plan != NULL ? gpu_plan : plan->gpu_plan, arena, plan->state,
                            bytes);

    /* One GPU cannot reach another's pool. */
    void *between = gw_zeroed(bytes, 1);
    gw_status status = between != NULL
                           ? copy_through(plan, plan->gpu_plan, between, plan->state, bytes)
                           : gw_fail_memory("moving a plan to another GPU");
    if (status == GW_OK)
        status = copy_through(plan, gpu_plan, arena, between, bytes);
    free(between);
    return status;
}

gw_status gw_cells_move(gw_plan *plan, gw_device *device)
{
    if (plan->state != NULL && device == plan->device)
        return GW_OK;
    gw_gpu_plan *gpu_plan = NULL;
    void *arena = NULL;
    gw_status status = device != NULL ? allocate_on_gpu(plan, device, &gpu_plan, &arena)
                                      : allocate_on_host(plan, &arena);

    if (status == GW_OK && plan->state != NULL)
        status = carry_state(plan, gpu_plan, arena);
    if (status != GW_OK) {
        free_arena(plan->comm, gpu_plan, arena);
        return status;
    }
    free_arena(plan->comm, plan->gpu_plan, plan->state);
    plan->device = device;
    plan->gpu_plan = gpu_plan;
    point_at(plan, arena);
    return GW_OK;
}

/* For a failure that no negotiation follows, at which the peers could hear of it. */
static gw_status fail_comm(const gw_plan *plan, gw_status status)
{
    if (status == GW_OK)
        return GW_OK;
    gw_comm_abort(plan->comm, status);
    return gw_error_raise(&plan->comm->failure);
}

gw_status gw_cells_borrow(gw_plan *plan)
{
    if (plan->gpu_plan == NULL || plan->lent != NULL)
        return GW_OK;
    void *mirror = NULL;
    gw_status status = allocate_on_host(plan, &mirror);

    if (status == GW_OK)
        status = copy_through(plan, plan->gpu_plan, mirror, plan->state, arena_bytes(plan));
    if (status != GW_OK) {
        free(mirror);
        return fail_comm(plan, status);
    }
    plan->lent = plan->state;
    point_at(plan, mirror);
    return GW_OK;
}

gw_status gw_cells_give_back(gw_plan *plan, gw_status status, bool changed)
{
    if (plan->lent == NULL)
        return status;
    if (status == GW_OK && changed)
        status = fail_comm(
            plan, copy_through(plan, plan->gpu_plan, plan->lent, plan->state, arena_bytes(plan)));

    free(plan->state);
    point_at(plan, plan->lent);
    plan->lent = NULL;
    return status;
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
    if (plan->state != NULL)
        plan->comm->counters[GW_ENGINE_PLAN_BYTES] -= gw_plan_bytes(&plan->program, plan->depth);
    free_arena(plan->comm, plan->gpu_plan, plan->state);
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
    const gw_status status = gw_binding_resolve(&plan->program, &plan->binding);
    return status == GW_OK ? fail_comm(plan, follow_buffers(plan)) : status;
}
