/*
 * Jobs as StarPU sees them. A kernel or a phase is a task. A transfer or a port acquires its cells
 * in the same dependency graph, and releases them when the transport or the caller is done. So does
 * a kernel where the application has started StarPU; guest.h says why.
 */
#include "runtime/cuda/gpu_plan.h"
#include "runtime/starpu/scheduler.h"
#include "runtime/starpu/session.h"

#include <starpu.h>
#include <stdlib.h>

static enum starpu_data_access_mode mode_of(gw_access access)
{
    if (access == GW_UPDATE)
        return STARPU_RW;
    return access == GW_READ ? STARPU_R : STARPU_W;
}

/* Kernels */

static void run_kernel(void *buffers[], void *task)
{
    (void)buffers;
    gw_task_compute(task);
}

static void kernel_done(void *argument)
{
    gw_slot_finish_one(((const gw_task *)argument)->slot);
}

/* All STARPU_MAIN_RAM: wherever a task runs, its handles stay at home. */
static int home_nodes[GW_MAX_OPERANDS];

/* One codelet serves every kernel; each task says where it runs. */
static struct starpu_codelet codelet = {
    .where = STARPU_CPU | STARPU_CUDA,
    .cpu_funcs = {run_kernel},
    .cuda_funcs = {run_kernel},
    .cuda_flags = {STARPU_CUDA_ASYNC},
    .nbuffers = STARPU_VARIABLE_NBUFFERS,
    .specific_nodes = 1,
    .dyn_nodes = home_nodes,
};

static bool make_room(struct starpu_task *st, uint32_t count)
{
    st->nbuffers = (int)count;
    if (count <= STARPU_NMAXBUFS)
        return true;
    st->dyn_handles = malloc(count * sizeof(starpu_data_handle_t));
    st->dyn_modes = malloc(count * sizeof *st->dyn_modes);
    return st->dyn_handles != NULL && st->dyn_modes != NULL;
}

static gw_kernel_info kernel_of(const gw_task *task)
{
    if (task->job->kind == GW_JOB_PHASE)
        return (gw_kernel_info){"phase", GW_ROLE_USER, (gw_priority)task->job->argument};
    return task->slot->plan->program.kernels.at[task->job->id - 1];
}

static void submit_kernel(gw_task *task)
{
    const gw_program *program = &task->slot->plan->program;
    const gw_kernel_info kernel = kernel_of(task);
    const gw_device *device = task->slot->plan->device;
    struct starpu_task *st = starpu_task_create();
    uint32_t count;
    const gw_cell_access *accesses = gw_task_accesses(task, &count);
    const bool has_room = make_room(st, count);

    st->cl = &codelet;
    st->name = gw_task_name;
    st->cl_arg = st->callback_arg = task;
    st->callback_func = kernel_done;
    st->priority = (int)kernel.priority;
    /* Where StarPU has no worker for the GPU, any other can queue the kernel as well. */
    gw_scheduler_assign(st, device != NULL && device->has_worker ? device->ordinal : -1);
    /* Nothing is known of the caller's kernels, so each counts as worth a thread. */
    st->flops = kernel.role == GW_ROLE_USER ? GW_MAX_TILE_BYTES : 0;
    for (uint32_t i = 0; has_room && i < count; i++) {
        STARPU_TASK_SET_HANDLE(st, task->slot->handles[accesses[i].cell], i);
        STARPU_TASK_SET_MODE(st, mode_of(accesses[i].access), i);
        st->flops += (double)program->cells.at[accesses[i].cell].bytes;
    }
    if (has_room && starpu_task_submit(st) == 0)
        return;

    st->destroy = 0;
    starpu_task_destroy(st);
    gw_comm_abort_async(
        task->slot->plan->comm,
        gw_fail(GW_ERR_SYSTEM, "StarPU refused the task of kernel \"%s\"", kernel.name));
    gw_slot_finish_one(task->slot);
}

/* Transfers and ports */

static void acquire_cells(gw_task *task, void (*acquired)(void *))
{
    uint32_t count;
    const gw_cell_access *accesses = gw_task_accesses(task, &count);

    for (uint32_t i = 0; i < count; i++)
        starpu_data_acquire_cb(task->slot->handles[accesses[i].cell], mode_of(accesses[i].access),
                               acquired, task);
}

void gw_task_release_cells(gw_task *task)
{
    uint32_t count;
    const gw_cell_access *accesses = gw_task_accesses(task, &count);

    for (uint32_t i = 0; i < count; i++)
        starpu_data_release(task->slot->handles[accesses[i].cell]);
    gw_slot_finish_one(task->slot);
}

static void unblock_port(void *argument)
{
    gw_task *task = argument;

    if (--task->port.blocks == 0)
        gw_task_release_cells(task);
}

static void reach_port(void *argument)
{
    gw_task *task = argument;

    task->port.missing--;
    task->slot->plan->comm->activity++;
    unblock_port(task);
    gw_wakeup_signal(&gw_callers_wakeup);
}

static void acquire_for_port(void *argument)
{
    gw_task *task = argument;
    const gw_plan *plan = task->slot->plan;

    if (plan->gpu_plan == NULL || --task->port.unacquired > 0) {
        reach_port(task);
        return;
    }
    gw_gpu_plan_await_all(task, reach_port);
}

bool gw_task_release_port(gw_task *task)
{
    if (atomic_exchange(&task->port.released, true))
        return false;
    task->slot->plan->comm->activity++;
    unblock_port(task);
    return true;
}

void gw_task_return_port(gw_task *task)
{
    const gw_plan *plan = task->slot->plan;

    if (plan->device == NULL) {
        gw_task_release_port(task);
    } else if (!atomic_exchange(&task->port.released, true)) {
        gw_gpu_job_of(task)->release = (gw_fence){plan->comm, unblock_port, task, plan->timeout};
        gw_fence_raise(&gw_gpu_job_of(task)->release, plan->device, gw_callers_stream());
    }
}

/* Kernels in the application's StarPU */

static void run_acquired(void *task)
{
    gw_task_compute(task);
    gw_task_release_cells(task);
}

static void acquire_for_kernel(void *argument)
{
    gw_task *task = argument;

    if (--task->kernel.unacquired > 0)
        return;
    task->kernel.work = (gw_guest_work){run_acquired, task};
    gw_guest_submit(&task->kernel.work, kernel_of(task).priority);
    gw_wakeup_signal(&gw_callers_wakeup);
}

static void submit_as_guest(gw_task *task)
{
    uint32_t count;

    gw_task_accesses(task, &count);
    task->kernel.unacquired = (int)count + 1; /* since it may have no cells */
    acquire_cells(task, acquire_for_kernel);
    acquire_for_kernel(task);
}

void gw_task_submit(gw_task *task)
{
    if (task->job->kind == GW_JOB_COMPUTE || task->job->kind == GW_JOB_PHASE)
        (gw_session_is_guest() ? submit_as_guest : submit_kernel)(task);
    else
        acquire_cells(task,
                      task->job->kind == GW_JOB_PORT ? acquire_for_port : gw_task_start_transfer);
}
