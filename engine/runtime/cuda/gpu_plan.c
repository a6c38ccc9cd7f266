#include "runtime/cuda/gpu_plan.h"

#include "cuda/driver.h"
#include "graphs/compile/call_cuda.h"
#include "graphs/compile/fusion.h"
#include "runtime/cuda/links.h"

#include <stdlib.h>

gw_status gw_program_for_gpu(const gw_comm *comm, const gw_device *linked,
                             const gw_program *compiled, gw_aliases aliases, gw_program *fused)
{
    GW_AUTOFREE gw_reach *reaches = gw_zeroed((size_t)comm->size, sizeof *reaches);

    *fused = (gw_program){0};
    if (reaches == NULL)
        return gw_fail_memory("a plan's links");
    for (int peer = 0; peer < comm->size; peer++)
        if (peer != comm->rank && gw_link_is_direct(comm, linked, peer))
            reaches[peer] = gw_link_is_mapped(comm, peer) ? GW_REACHES_PLANS : GW_REACHES_ALL;
    return gw_program_fuse(compiled, aliases, reaches, fused);
}

static void survey_transfers(const gw_program *program, gw_gpu_plan *gpu_plan)
{
    for (size_t j = program->jobs.count; j-- > 0;) {
        const gw_job *job = &program->jobs.at[j];
        if (!gw_job_is_transfer(job))
            continue;
        gpu_plan->starts_alone = job->kind == GW_JOB_SEND;
        gpu_plan->has_direct_links |=
            program->cells.at[program->uses.at[job->first].cell].storage != GW_PINNED;
    }
}

static gw_status find_workspace(const gw_plan *plan, size_t *bytes)
{
    void *previous;
    gw_status status = gw_cuda.enter(plan->device->ordinal, &previous);

    if (status == GW_OK)
        status = gw_program_check_gpu(&plan->compiled, gw_cuda.launchers, bytes);
    gw_driver_restore(previous);
    return status;
}

static gw_status allocate(const gw_plan *plan, gw_gpu_plan *gpu_plan)
{
    const gw_program *program = &plan->program;
    gw_allocator *allocator = &plan->device->allocator;
    size_t workspace = 0;

    gpu_plan->opened = gw_zeroed(plan->depth, sizeof *gpu_plan->opened);
    gpu_plan->work = gw_zeroed(plan->depth * program->cells.count, sizeof *gpu_plan->work);
    gpu_plan->jobs = gw_zeroed(plan->depth * gw_gpu_jobs_per_slot(program), sizeof *gpu_plan->jobs);
    if (gpu_plan->opened == NULL || gpu_plan->work == NULL || gpu_plan->jobs == NULL)
        return gw_fail_memory("a plan's fences");
    gpu_plan->pinned_per_slot =
        program->pinned_bytes +
        gw_round_up((program->members.count + 1) * sizeof(int), GW_CELL_ALIGNMENT);

    GW_TRY(find_workspace(plan, &workspace));
    GW_TRY(gw_cuda.open_stream(plan->device->ordinal, &gpu_plan->stream));
    if (workspace > 0)
        GW_TRY(gw_allocator_take(allocator, GW_MEMORY_PRIVATE, workspace, &gpu_plan->workspace));
    if (program->shared_bytes > 0)
        GW_TRY(gw_allocator_take(allocator, GW_MEMORY_PRIVATE, program->shared_bytes,
                                 (void **)&gpu_plan->shared));
    return gw_allocator_take(allocator, GW_MEMORY_PINNED, plan->depth * gpu_plan->pinned_per_slot,
                             (void **)&gpu_plan->pinned);
}

gw_status gw_gpu_plan_open(gw_plan *plan)
{
    plan->gpu_plan = malloc(sizeof *plan->gpu_plan);
    if (plan->gpu_plan == NULL)
        return gw_fail_memory("a plan");
    *plan->gpu_plan =
        (gw_gpu_plan){.launching = PTHREAD_MUTEX_INITIALIZER, .fencing = PTHREAD_MUTEX_INITIALIZER};
    GW_TRY(gw_program_for_gpu(plan->comm, plan->is_linked ? plan->device : NULL, &plan->compiled,
                              plan->aliases, &plan->program));
    survey_transfers(&plan->program, plan->gpu_plan);
    return allocate(plan, plan->gpu_plan);
}

void gw_gpu_plan_close(gw_plan *plan)
{
    gw_gpu_plan *gpu_plan = plan->gpu_plan;

    if (gpu_plan == NULL)
        return;
    gw_cuda.close_stream(plan->device->ordinal, gpu_plan->stream);
    gw_device_release(plan->device, plan->comm, gpu_plan->workspace);
    gw_device_release(plan->device, plan->comm, gpu_plan->shared);
    if (!plan->comm->buffers_held)
        gw_device_release(plan->device, plan->comm, gpu_plan->pinned);
    free(gpu_plan->opened);
    free(gpu_plan->work);
    free(gpu_plan->jobs);
    free(gpu_plan);
    gw_fused_free(&plan->program);
}
