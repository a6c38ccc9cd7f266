#include "runtime/cuda/gpu_plan.h"

#include "graphs/compile/call_cuda.h"
#include "runtime/cuda/driver.h"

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

static gw_status equip(const gw_plan *plan, gw_lane *lane)
{
    const gw_program *program = &plan->program;
    const int gpu = lane->device->ordinal;
    gw_allocator *allocator = &lane->device->allocator;
    size_t workspace = 0;

    lane->offsets = gw_zeroed(program->cells.count, sizeof *lane->offsets);
    lane->stages = gw_zeroed(plan->depth * program->cells.count, sizeof *lane->stages);
    if (lane->offsets == NULL || lane->stages == NULL)
        return gw_fail_memory("a plan's transfers");
    lane->pinned_per_slot =
        lane->direct ? results_bytes(program) : lay_out_stages(program, lane->offsets);

    void *previous;
    gw_status status = gw_cuda.enter(gpu, &previous);
    if (status == GW_OK)
        status = gw_program_check_gpu(program, gw_cuda.launchers, &workspace);
    gw_driver_restore(previous);
    if (status == GW_OK)
        status = gw_cuda.open_stream(gpu, &lane->stream);
    if (status == GW_OK && workspace > 0)
        status = gw_allocator_take(allocator, GW_MEMORY_PRIVATE, workspace, &lane->workspace);
    if (status == GW_OK)
        status = gw_allocator_take(allocator, GW_MEMORY_PINNED, plan->depth * lane->pinned_per_slot,
                                   (void **)&lane->pinned);
    return status;
}

gw_status gw_lane_open(const gw_plan *plan, gw_device *device, gw_lane **lane)
{
    *lane = malloc(sizeof **lane);
    if (*lane == NULL)
        return gw_fail_memory("a plan");
    **lane = (gw_lane){.device = device,
                       .launching = PTHREAD_MUTEX_INITIALIZER,
                       .direct = gw_mpi_reaches_devices()};
    return equip(plan, *lane);
}

void gw_lane_close(const gw_comm *comm, gw_lane *lane)
{
    if (lane == NULL)
        return;
    gw_cuda.close_stream(lane->device->ordinal, lane->stream);
    gw_device_release(lane->device, comm, lane->workspace);
    if (!comm->pinned)
        gw_device_release(lane->device, comm, lane->pinned);
    free(lane->offsets);
    free(lane->stages);
    free(lane);
}

void gw_lane_open_step(const gw_slot *slot)
{
    const gw_program *program = &slot->plan->program;

    memset(gw_slot_pinned(slot), 0, results_bytes(program));
    memset(gw_slot_stages(slot), 0, program->cells.count * sizeof(gw_staged));
}

static int *result_of(const gw_task *task)
{
    return (int *)gw_slot_pinned(task->slot) + (task - task->slot->tasks);
}

int gw_lane_result(const gw_task *task)
{
    return *result_of(task);
}

int gw_lane_launch(const gw_task *task, gw_view *views)
{
    const gw_slot *slot = task->slot;
    const gw_plan *plan = slot->plan;
    gw_lane *lane = plan->lane;
    const int gpu = lane->device->ordinal;
    gw_launch_site site = {gw_cuda.launchers, {lane->stream, lane->workspace, result_of(task)}};
    void *previous;
    int result = 0;

    gw_staging_outdate(task);
    gw_status status = gw_cuda.enter(gpu, &previous);
    if (status == GW_OK) {
        pthread_mutex_lock(&lane->launching);
        result = gw_program_call_with(&plan->program, task->job, slot->step, views, slot->lengths,
                                      gw_call_launch, &site);
        pthread_mutex_unlock(&lane->launching);
        status = gw_cuda.check(gpu, site.error, plan->program.kernels.at[task->job->id - 1].name);
    }
    gw_driver_restore(previous);
    if (status != GW_OK)
        gw_comm_fail_anywhere(plan->comm, status);
    return result;
}

void gw_lane_fence(const gw_plan *plan, gw_fence *fence, void (*then)(void *), void *context)
{
    *fence = (gw_fence){plan->comm, then, context, plan->timeout};
    gw_fence_raise(fence, plan->device, plan->lane->stream);
}
