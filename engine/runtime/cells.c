/* A plan's memory, and the StarPU handle of each of its cells. */
#include "runtime/plan.h"

#include <starpu.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum {
    CACHE_LINE = 64,
    HUGE_PAGE = 2 << 20
};

/* Kernels stream through residuals, and run markedly faster on huge pages. */
static void *allocate_arena(size_t bytes)
{
    void *arena = NULL;
    if (posix_memalign(&arena, bytes >= HUGE_PAGE ? HUGE_PAGE : CACHE_LINE, GW_MAX(bytes, 1)) != 0)
        return NULL;
    if (bytes >= HUGE_PAGE)
        madvise(arena, bytes - bytes % HUGE_PAGE, MADV_HUGEPAGE);
    return memset(arena, 0, bytes);
}

static starpu_data_handle_t register_cell(const gw_cell *cell, void *address)
{
    starpu_data_handle_t handle;
    starpu_vector_data_register(&handle, STARPU_MAIN_RAM, (uintptr_t)address,
                                (uint32_t)GW_MAX(cell->bytes, 1), 1);
    /* The application may have turned the default off for its own data. */
    starpu_data_set_sequential_consistency_flag(handle, 1);
    return handle;
}

/* A handle follows its buffer. A new one would cost time, and in StarPU 1.3 a little memory. */
static void point_at(starpu_data_handle_t handle, void *address)
{
    struct starpu_vector_interface *vector =
        starpu_data_get_interface_on_node(handle, STARPU_MAIN_RAM);
    vector->ptr = vector->dev_handle = (uintptr_t)address;
}

static void register_all(gw_plan *plan, gw_storage storage, void *arena,
                         starpu_data_handle_t *handles)
{
    for (uint32_t i = 0; i < plan->program.cells.count; i++) {
        const gw_cell *cell = &plan->program.cells.at[i];
        if (cell->storage == storage)
            handles[i] = register_cell(
                cell, gw_binding_address(&plan->program, &plan->binding, i, arena, arena));
    }
}

static void unregister_all(const gw_plan *plan, starpu_data_handle_t *handles)
{
    for (size_t i = 0; handles != NULL && i < plan->program.cells.count; i++)
        if (handles[i] != NULL)
            starpu_data_unregister_no_coherency(handles[i]);
    free(handles);
}

gw_status gw_cells_allocate(gw_plan *plan)
{
    const gw_program *program = &plan->program;
    const uint64_t bytes = program->state_bytes + plan->depth * program->scratch_bytes;

    plan->handles = gw_zeroed(program->cells.count, sizeof(starpu_data_handle_t));
    plan->registered = gw_zeroed(program->cells.count, sizeof *plan->registered);
    plan->state = allocate_arena(program->state_bytes);
    bool ok = plan->handles != NULL && plan->registered != NULL && plan->state != NULL;
    for (gw_slot *slot = plan->slots; ok && slot < plan->slots + plan->depth; slot++) {
        slot->handles = gw_zeroed(program->cells.count, sizeof(starpu_data_handle_t));
        slot->scratch = allocate_arena(program->scratch_bytes);
        ok = slot->handles != NULL && slot->scratch != NULL;
    }
    if (!ok)
        return gw_fail(GW_ERR_MEMORY, "out of memory for %s, which needs %ju bytes", plan->name,
                       (uintmax_t)bytes);

    register_all(plan, GW_STATE, plan->state, plan->handles);
    for (gw_slot *slot = plan->slots; slot < plan->slots + plan->depth; slot++)
        register_all(plan, GW_SCRATCH, slot->scratch, slot->handles);
    plan->held_bytes = bytes;
    plan->team->counters[GW_COUNTER_PLAN_BYTES] += bytes;
    return GW_OK;
}

void gw_cells_free(gw_plan *plan)
{
    /* StarPU files a handle under the address that it was registered with. */
    for (size_t i = 0; plan->registered != NULL && i < plan->program.cells.count; i++)
        if (plan->registered[i] != NULL)
            point_at(plan->handles[i], plan->registered[i]);
    unregister_all(plan, plan->handles);
    gw_team_dispose(plan->team, plan->state);
    for (size_t i = 0; i < plan->depth; i++) {
        unregister_all(plan, plan->slots[i].handles);
        gw_team_dispose(plan->team, plan->slots[i].scratch);
    }
    free(plan->registered);
    plan->team->counters[GW_COUNTER_PLAN_BYTES] -= plan->held_bytes;
}

gw_status gw_cells_rebind(gw_plan *plan)
{
    if (!plan->binding.stale)
        return GW_OK;
    const gw_status status = gw_binding_resolve(&plan->program, &plan->binding);

    for (uint32_t i = 0; status == GW_OK && i < plan->program.cells.count; i++) {
        const gw_cell *cell = &plan->program.cells.at[i];
        if (cell->storage != GW_CALLER || plan->binding.merged[i] != i)
            continue;
        void *address = gw_binding_address(&plan->program, &plan->binding, i, NULL, NULL);
        if (plan->handles[i] == NULL) {
            plan->handles[i] = register_cell(cell, address);
            plan->registered[i] = address;
        }
        point_at(plan->handles[i], address);
    }
    return status;
}
