#include "cli/nccl.h"

#include "cli/job.h"
#include "cuda/nccl.h"

static gw_status join(const cli_gpu *gpu, cli_nccl *nccl)
{
    gw_nccl_id id = {{0}};
    struct ncclComm *comm = NULL;

    if (gpu->in_use < 2 || gpu->in_use < cli_ranks())
        return gw_fail(GW_ERR_UNSUPPORTED, "it needs two ranks or more, each on a GPU of its own");
    gw_status status = cli_agree(gw_nccl_load());
    if (status == GW_OK)
        status = cli_agree(cli_rank() == 0 ? gw_nccl_check(gpu->ordinal, gw_nccl.get_unique_id(&id),
                                                           "ncclGetUniqueId")
                                           : GW_OK);
    if (status != GW_OK)
        return status;

    gw_nccl.get_version(&nccl->version);
    MPI_Bcast(&id, sizeof id, MPI_BYTE, 0, MPI_COMM_WORLD);
    const int result = gw_nccl.init_rank(&comm, cli_ranks(), id, cli_rank(), NULL);
    status = cli_agree(gw_nccl_check(gpu->ordinal, result, "ncclCommInitRank"));
    if (status == GW_OK)
        nccl->comm = comm;
    else if (comm != NULL)
        gw_nccl.abort(comm);
    return status;
}

void cli_nccl_open(const cli_gpu *gpu, cli_nccl *nccl)
{
    *nccl = (cli_nccl){0};
    if (join(gpu, nccl) != GW_OK)
        gw_text_add(&nccl->absence, "%s", gw_last_error());
}

void cli_nccl_close(cli_nccl *nccl)
{
    if (nccl->comm != NULL)
        gw_nccl.destroy(nccl->comm);
}

gw_status cli_nccl_allreduce(const cli_nccl *nccl, const cli_gpu *gpu, const void *in, void *out,
                             size_t count, gw_dtype type, gw_reduction op)
{
    int its_op = GW_NCCL_SUM;

    if (op == GW_REDUCE_MAX || op == GW_REDUCE_MIN)
        its_op = op == GW_REDUCE_MAX ? GW_NCCL_MAX : GW_NCCL_MIN;
    return gw_nccl_check(gpu->ordinal,
                         gw_nccl.allreduce(in, out, count,
                                           type == GW_F32 ? GW_NCCL_FLOAT32 : GW_NCCL_FLOAT64,
                                           its_op, nccl->comm, gpu->stream),
                         "ncclAllReduce");
}
