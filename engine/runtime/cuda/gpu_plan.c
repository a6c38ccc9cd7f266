#include "runtime/cuda/gpu_plan.h"

#include "cuda/driver.h"
#include "graphs/compile/call_cuda.h"

#include <stdlib.h>
#include <string.h>

enum {
    STAGE_ALIGNMENT = 256
};

static size_t results_bytes(const gw_program *program)
{
    return gw_round_up((program->jobs.count + 1) * sizeof(int), STAGE_ALIGNMENT);
}

/* Returns the bytes of a slot's pinned memory. With a codec, only codes are among the cells. */
static size_t lay_out_stages(const gw_program *program, size_t *offsets)
{
    size_t bytes = results_bytes(program);

    for (const gw_job *job = program->jobs.at; job < program->jobs.at + program->jobs.count;
         job++) {
        const uint32_t cell = program->uses.at[job->first].cell;
        if ((job->kind == GW_JOB_SEND || job->kind == GW_JOB_RECEIVE) && offsets[cell] == 0) {
            offsets[cell] = bytes;
            bytes += gw_round_up(program->cells.at[cell].bytes, STAGE_ALIGNMENT);
        }
    }
    return bytes;
}

static gw_status allocate(const gw_plan *plan, gw_gpu_plan *gpu_plan)
{
    const gw_program *program = &plan->program;
    const int gpu = gpu_plan->device->ordinal;
    gw_allocator *allocator = &gpu_plan->device->allocator;
    size_t workspace = 0;

    gpu_plan->offsets = gw_zeroed(program->cells.count, sizeof *gpu_plan->offsets);
    gpu_plan->stages = gw_zeroed(plan->depth * program->cells.count, sizeof *gpu_plan->stages);
    gpu_plan->jobs = gw_zeroed(plan->depth * (program->jobs.count + 1), sizeof *gpu_plan->jobs);
    if (gpu_plan->offsets == NULL || gpu_plan->jobs == NULL || gpu_plan->stages == NULL)
        return gw_fail_memory("a plan's transfers");
    gpu_plan->pinned_per_slot =
        gpu_plan->direct ? results_bytes(program) : lay_out_stages(program, gpu_plan->offsets);

    void *previous;
    gw_status status = gw_cuda.enter(gpu, &previous);
    if (status == GW_OK)
        status = gw_program_check_gpu(program, gw_cuda.launchers, &workspace);
    gw_driver_restore(previous);
    GW_TRY(status);
    GW_TRY(gw_cuda.open_stream(gpu, &gpu_plan->stream));
    if (workspace > 0)
        GW_TRY(gw_allocator_take(allocator, GW_MEMORY_PRIVATE, workspace, &gpu_plan->workspace));
    return gw_allocator_take(allocator, GW_MEMORY_PINNED, plan->depth * gpu_plan->pinned_per_slot,
                             (void **)&gpu_plan->pinned);
}

gw_status gw_gpu_plan_open(const gw_plan *plan, gw_device *device, gw_gpu_plan **gpu_plan)
{
    const gw_transport *transport = plan->comm->transport;

    *gpu_plan = malloc(sizeof **gpu_plan);
    if (*gpu_plan == NULL)
        return gw_fail_memory("a plan");
    **gpu_plan = (gw_gpu_plan){.device = device,
                               .launching = PTHREAD_MUTEX_INITIALIZER,
                               .direct = transport->ops->takes_gpu_memory()};
    return allocate(plan, *gpu_plan);
}

void gw_gpu_plan_close(const gw_comm *comm, gw_gpu_plan *gpu_plan)
{
    if (gpu_plan == NULL)
        return;
    gw_cuda.close_stream(gpu_plan->device->ordinal, gpu_plan->stream);
    gw_device_release(gpu_plan->device, comm, gpu_plan->workspace);
    if (!comm->buffers_held)
        gw_device_release(gpu_plan->device, comm, gpu_plan->pinned);
    free(gpu_plan->offsets);
    free(gpu_plan->stages);
    free(gpu_plan->jobs);
    free(gpu_plan);
}

void gw_gpu_plan_open_step(const gw_slot *slot)
{
    const gw_program *program = &slot->plan->program;

    memset(gw_slot_pinned(slot), 0, results_bytes(program));
    memset(gw_slot_stages(slot), 0, program->cells.count * sizeof(gw_staged));
}

static int *result_of(const gw_task *task)
{
    return (int *)gw_slot_pinned(task->slot) + (task - task->slot->tasks);
}

int gw_gpu_plan_result(const gw_task *task)
{
    return *result_of(task);
}

int gw_gpu_plan_launch(const gw_task *task, gw_view *views)
{
    const gw_slot *slot = task->slot;
    const gw_plan *plan = slot->plan;
    gw_gpu_plan *gpu_plan = plan->gpu_plan;
    const int gpu = gpu_plan->device->ordinal;
    gw_launch_target target = {gw_cuda.launchers,
                               {gpu_plan->stream, gpu_plan->workspace, result_of(task)}};
    void *previous;
    int result = 0;

    gw_staging_outdate(task);
    gw_status status = gw_cuda.enter(gpu, &previous);
    if (status == GW_OK) {
        pthread_mutex_lock(&gpu_plan->launching);
        result = gw_program_call(&plan->program, task->job, slot->step, slot->codec_step, views,
                                 slot->lengths, gw_call_launch, &target);
        pthread_mutex_unlock(&gpu_plan->launching);
        status = gw_cuda.check(gpu, target.error, plan->program.kernels.at[task->job->id - 1].name);
    }
    gw_driver_restore(previous);
    if (status != GW_OK)
        gw_comm_abort_async(plan->comm, status);
    return result;
}

void gw_gpu_plan_fence(gw_task *task, void (*then)(void *))
{
    const gw_plan *plan = task->slot->plan;
    gw_fence *fence = &gw_gpu_job_of(task)->fence;

    *fence = (gw_fence){plan->comm, then, task, plan->timeout};
    gw_fence_raise(fence, plan->device, plan->gpu_plan->stream);
}
