#include "cli/bench_call.h"

#include "base/dtype.h"
#include "cli/job.h"

static size_t bytes_of(const cli_tensors *t)
{
    return t->workload.count * gw_dtype_size(t->workload.type);
}

gw_status cli_tensors_make(const cli_sweep *sweep, size_t count, cli_tensors *tensors)
{
    *tensors = (cli_tensors){sweep};
    gw_status status = cli_workload_make(count, sweep->type, sweep->parsed.op, &tensors->workload);

    if (sweep->gpu == NULL) {
        tensors->in = tensors->workload.in;
        tensors->out = tensors->workload.out;
        return status;
    }
    if (status == GW_OK)
        status = cli_gpu_allocate(sweep->gpu, bytes_of(tensors), &tensors->in);
    if (status == GW_OK)
        status = cli_gpu_allocate(sweep->gpu, bytes_of(tensors), &tensors->out);
    if (status == GW_OK)
        status = cli_gpu_allocate_pinned(sweep->gpu, bytes_of(tensors), &tensors->staging);
    return cli_agree(status);
}

void cli_tensors_free(cli_tensors *tensors)
{
    if (tensors->sweep != NULL && tensors->sweep->gpu != NULL) {
        cli_gpu_free(tensors->sweep->gpu, tensors->in);
        cli_gpu_free(tensors->sweep->gpu, tensors->out);
        cli_gpu_free_pinned(tensors->sweep->gpu, tensors->staging);
    }
    cli_workload_free(&tensors->workload);
}

static gw_status move(const cli_tensors *t, void *to, const void *from)
{
    return t->sweep->gpu != NULL ? cli_gpu_copy(t->sweep->gpu, to, from, bytes_of(t)) : GW_OK;
}

gw_status cli_tensors_upload(const cli_tensors *tensors)
{
    return move(tensors, tensors->in, tensors->workload.in);
}

gw_status cli_tensors_download(const cli_tensors *tensors)
{
    return move(tensors, tensors->workload.out, tensors->out);
}

/* From a GPU, it takes the cheapest way: one pinned buffer, which MPI reduces in place. */
static gw_status call_mpi(const cli_tensors *t)
{
    const cli_workload *w = &t->workload;
    const bool staged = t->sweep->gpu != NULL;

    GW_TRY(move(t, t->staging, t->in));
    MPI_Allreduce(staged ? MPI_IN_PLACE : t->in, staged ? t->staging : t->out, (int)w->count,
                  w->type == GW_F32 ? MPI_FLOAT : MPI_DOUBLE, w->op, MPI_COMM_WORLD);
    return move(t, t->out, t->staging);
}

static gw_status call_nccl(const cli_tensors *t)
{
    const cli_sweep *sweep = t->sweep;

    GW_TRY(cli_nccl_allreduce(&sweep->nccl, sweep->gpu, t->in, t->out, t->workload.count,
                              sweep->type, sweep->parsed.op));
    return cli_gpu_finish(sweep->gpu);
}

gw_status cli_call(const cli_tensors *tensors, cli_runner runner, const char *options)
{
    if (runner != CLI_LIBRARY)
        return runner == CLI_MPI ? call_mpi(tensors) : call_nccl(tensors);
    return gw_allreduce(tensors->sweep->engine, options, tensors->in, tensors->out,
                        tensors->workload.count, tensors->workload.type, options);
}
