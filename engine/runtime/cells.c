/*
 * All that depends on where a plan lives: the form of its program, its memory, and its slots with
 * the StarPU handle of each cell.
 *
 * A handle only orders the jobs that use its cell, and holds no address. So a buffer moves for
 * free, and StarPU has nothing to copy or to allocate on a GPU.
 */
#include "graphs/compile/call_cuda.h"
#include "runtime/cuda/gpu_plan.h"

#include <stdlib.h>
#include <string.h>

void *gw_cell_address(const gw_slot *slot, uint32_t cell)
{
    const gw_plan *plan = slot->plan;
    char *arenas[GW_STORAGES] = {
        [GW_SCRATCH] = gw_slot_scratch(slot), [GW_STATE] = plan->state->memory.data};

    if (plan->gpu_plan != NULL) {
        arenas[GW_PINNED] = gw_slot_pinned(slot);
        arenas[GW_SHARED] = plan->gpu_plan->shared;
    }
    return gw_binding_address(&plan->program, &plan->binding, cell, arenas);
}

/* Slots */

static bool owns_handle(const gw_slot *slot, size_t cell)
{
    const gw_storage storage = slot->plan->program.cells.at[cell].storage;
    return storage != GW_SHARED && (slot == slot->plan->slots || gw_is_per_step(storage));
}

static bool make_slot(gw_plan *plan, gw_slot *slot)
{
    const gw_program *program = &plan->program;
    const bool is_small = plan->device == NULL && gw_program_is_small(program);

    *slot = (gw_slot){
        .plan = plan,
        .handles = gw_zeroed(program->cells.count, sizeof(gw_handle)),
        .lengths = gw_zeroed(program->cells.count, sizeof *slot->lengths),
        .views = gw_zeroed(program->uses.count, sizeof *slot->views),
        .tasks = gw_zeroed(program->jobs.count + 1, sizeof *slot->tasks),
        .submitted = SIZE_MAX,
        .accesses_ended = is_small ? gw_zeroed(program->cells.count, sizeof(atomic_uint)) : NULL,
        .outcome = program->fallible ? malloc(sizeof *slot->outcome) : NULL,
    };
    if (slot->handles == NULL || slot->lengths == NULL || slot->views == NULL ||
        slot->tasks == NULL || (is_small && slot->accesses_ended == NULL) ||
        (program->fallible && slot->outcome == NULL))
        return false;
    for (size_t j = 0; j < program->jobs.count; j++)
        slot->tasks[j] = (gw_task){.job = &program->jobs.at[j], .port.released = true};
    for (size_t i = 0; i < program->cells.count; i++) {
        slot->handles[i] = plan->slots->handles[i];
        if (owns_handle(slot, i) && (slot->handles[i] = gw_handle_take()) == NULL)
            return false;
    }
    return true;
}

static void free_slot(const gw_slot *slot)
{
    for (size_t i = 0; slot->handles != NULL && i < slot->plan->program.cells.count; i++)
        if (owns_handle(slot, i))
            gw_handle_return(slot->handles[i]);
    free(slot->handles);
    free(slot->lengths);
    free(slot->views);
    free(slot->tasks);
    free(slot->accesses_ended);
    gw_comm_dispose(slot->plan->comm, slot->outcome);
}

static gw_status make_slots(gw_plan *plan)
{
    const gw_program *program = &plan->program;

    plan->port_jobs = gw_zeroed(program->ports.count + 1, sizeof *plan->port_jobs);
    plan->slots = gw_zeroed(plan->depth, sizeof *plan->slots);
    if (plan->port_jobs == NULL || plan->slots == NULL)
        return gw_fail_memory("a plan");
    memset(plan->port_jobs, 0xff, (program->ports.count + 1) * sizeof *plan->port_jobs);
    for (size_t j = 0; j < program->jobs.count; j++)
        if (program->jobs.at[j].kind == GW_JOB_PORT)
            plan->port_jobs[program->jobs.at[j].id] = (uint32_t)j;
    for (size_t i = 0; i < plan->depth; i++)
        if (!make_slot(plan, &plan->slots[i]))
            return gw_fail_memory("a plan's steps");
    return GW_OK;
}

/* Moves */

/* A failure leaves the state as it was. */
static gw_status move_state(const gw_plan *plan)
{
    const size_t bytes = plan->program.state_bytes;
    gw_arena *old = &plan->state->memory;
    gw_arena moved = {0};

    if (bytes == 0 || (old->data != NULL && old->device == plan->device))
        return GW_OK;
    gw_status status = gw_arena_allocate(plan, bytes, &moved);
    if (status == GW_OK && old->data != NULL)
        status = gw_arena_copy(moved, *old, bytes);
    gw_arena_free(plan->comm, status == GW_OK ? *old : moved);
    if (status == GW_OK)
        *old = moved;
    return status;
}

/* Gives a plan that has only its program and its device all the rest. */
static gw_status furnish(gw_plan *plan)
{
    const gw_program *program = &plan->program;

    if (plan->device != NULL)
        GW_TRY(gw_gpu_plan_open(plan));
    GW_TRY(gw_binding_make(program, &plan->binding));
    GW_TRY(make_slots(plan));
    GW_TRY(gw_arena_allocate_scratch(plan, GW_MAX(plan->depth * program->scratch_bytes, 1),
                                     &plan->scratch));
    return move_state(plan);
}

static void vacate(gw_plan *plan)
{
    for (size_t i = 0; plan->slots != NULL && i < plan->depth && plan->slots[i].plan != NULL; i++)
        free_slot(&plan->slots[i]);
    free(plan->slots);
    free(plan->port_jobs);
    gw_binding_free(&plan->binding);
    gw_arena_free(plan->comm, plan->scratch);
    gw_gpu_plan_close(plan);
}

void gw_cells_free(gw_plan *plan)
{
    if (plan->slots != NULL)
        plan->comm->counters[GW_ENGINE_PLAN_BYTES] -= gw_plan_bytes(&plan->program, plan->depth);
    vacate(plan);
}

void gw_cells_replace_scratch(gw_plan *plan, gw_arena scratch)
{
    gw_arena_free(plan->comm, plan->scratch);
    plan->scratch = scratch;
}

static void move_in(gw_plan *plan, const gw_plan *home)
{
    for (size_t i = 0; plan->slots != NULL && i < plan->compiled.buffers.count; i++)
        home->binding.addresses[i] = plan->binding.addresses[i];
    gw_cells_free(plan);
    plan->device = home->device;
    plan->gpu_plan = home->gpu_plan;
    plan->program = home->program;
    plan->binding = home->binding;
    plan->port_jobs = home->port_jobs;
    plan->slots = home->slots;
    plan->scratch = home->scratch;
    for (gw_slot *slot = plan->slots; slot < plan->slots + plan->depth; slot++) {
        slot->plan = plan;
        for (size_t j = 0; j <= plan->program.jobs.count; j++)
            slot->tasks[j].slot = slot;
    }
    plan->comm->counters[GW_ENGINE_PLAN_BYTES] += gw_plan_bytes(&plan->program, plan->depth);
}

/* The new home is made beside the old one, which stays if that fails. */
static gw_status settle(gw_plan *plan, gw_device *device)
{
    gw_plan home = {.comm = plan->comm,
                    .timeout = plan->timeout,
                    .compiled = plan->compiled,
                    .program = plan->compiled,
                    .aliases = plan->aliases,
                    .device = device,
                    .is_linked = plan->is_linked,
                    .state = plan->state,
                    .depth = plan->depth};

    if (plan->gpu_plan != NULL)
        GW_TRY(gw_device_await(plan->device, plan->comm, plan->gpu_plan->stream, plan->timeout));
    const gw_status status = furnish(&home);
    const size_t bytes = home.depth * home.program.scratch_bytes + home.program.shared_bytes +
                         home.program.state_bytes;
    if (status == GW_OK)
        move_in(plan, &home);
    else
        vacate(&home);
    if (status == GW_ERR_MEMORY)
        return gw_fail(status, "out of memory for %s, which needs %zu bytes on %s: %s", plan->name,
                       bytes, gw_device_name(device).chars, gw_last_error());
    return status;
}

gw_status gw_cells_move(gw_plan *plan, gw_device *device)
{
    return plan->slots != NULL && device == plan->device ? GW_OK : settle(plan, device);
}

/* Binding */

static gw_status find_device(const gw_plan *plan, gw_device **device)
{
    const gw_program *program = &plan->compiled;
    gw_residence residence = {0};
    int32_t last = 0;

    for (size_t i = 0; i < program->cells.count; i++) {
        const gw_cell *cell = &program->cells.at[i];
        if (cell->storage != GW_CALLER || cell->bytes == 0 || cell->buffer == last)
            continue;
        last = cell->buffer;
        GW_TRY(gw_residence_add(&residence, program->buffers.at[last - 1].name,
                                plan->binding.addresses[last - 1]));
    }
    *device = residence.first_name != NULL ? residence.device : plan->device;
    return GW_OK;
}

static gw_status follow_buffers(gw_plan *plan)
{
    gw_device *device = NULL;
    bool outdated = false;

    GW_TRY(find_device(plan, &device));
    /* Phases reorder jobs, so they must know which cells are one. */
    if (device != NULL)
        GW_TRY(gw_aliases_add(&plan->aliases, &plan->compiled, plan->binding.merged, &outdated));
    if (outdated || device != plan->device) {
        GW_TRY(settle(plan, device));
        GW_TRY(gw_binding_resolve(&plan->program, &plan->binding));
    }
    return device == NULL ? gw_program_check_host(&plan->compiled) : GW_OK;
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
