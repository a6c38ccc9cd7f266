#include "cli/nccl.h"

#include "base/array.h"
#include "cli/job.h"

#include <dlfcn.h>
#include <string.h>

/* The part of nccl.h that is used here, which all releases of NCCL 2 share. */
enum {
    NCCL_SUM = 0,
    NCCL_MAX = 2,
    NCCL_MIN = 3,
    NCCL_FLOAT32 = 7,
    NCCL_FLOAT64 = 8
};

typedef struct unique_id {
    char bytes[128];
} unique_id;

static struct {
    int (*version)(int *version);
    const char *(*error_string)(int result);
    int (*make_id)(unique_id *id);
    int (*join)(struct ncclComm **comm, int ranks, unique_id id, int rank);
    int (*allreduce)(const void *in, void *out, size_t count, int type, int op,
                     struct ncclComm *comm, gw_stream stream);
    int (*destroy)(struct ncclComm *comm);
    int (*abandon)(struct ncclComm *comm);
} api;

/* It is never unloaded: its threads may outlive a communicator. */
static gw_status load(void)
{
    const struct {
        const char *name;
        void *function;
    } symbols[] = {
        {"ncclGetVersion", &api.version},  {"ncclGetErrorString", &api.error_string},
        {"ncclGetUniqueId", &api.make_id}, {"ncclCommInitRank", &api.join},
        {"ncclAllReduce", &api.allreduce}, {"ncclCommDestroy", &api.destroy},
        {"ncclCommAbort", &api.abandon},
    };
    void *library = dlopen("libnccl.so.2", RTLD_NOW | RTLD_LOCAL);

    for (size_t i = 0; i < GW_LENGTH(symbols); i++) {
        void *address = library != NULL ? dlsym(library, symbols[i].name) : NULL;
        if (address == NULL)
            return gw_fail(GW_ERR_UNSUPPORTED, "%s", dlerror());
        memcpy(symbols[i].function, &address, sizeof address);
    }
    return GW_OK;
}

static gw_status check(int result, const char *what)
{
    return result == 0 ? GW_OK
                       : gw_fail(GW_ERR_DEVICE, "%s failed: %s", what, api.error_string(result));
}

static gw_status join(const cli_gpu *gpu, cli_nccl *nccl)
{
    unique_id id = {{0}};
    struct ncclComm *comm = NULL;

    if (gpu->in_use < 2 || gpu->in_use < cli_ranks())
        return gw_fail(GW_ERR_UNSUPPORTED, "it needs two ranks or more, each on a GPU of its own");
    gw_status status = cli_agree(load());
    if (status == GW_OK)
        status = cli_agree(cli_rank() == 0 ? check(api.make_id(&id), "ncclGetUniqueId") : GW_OK);
    if (status != GW_OK)
        return status;

    api.version(&nccl->version);
    MPI_Bcast(&id, sizeof id, MPI_BYTE, 0, MPI_COMM_WORLD);
    const int result = api.join(&comm, cli_ranks(), id, cli_rank());
    status = cli_agree(check(result, "ncclCommInitRank"));
    if (status == GW_OK)
        nccl->comm = comm;
    else if (result == 0)
        api.abandon(comm);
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
        api.destroy(nccl->comm);
}

gw_status cli_nccl_allreduce(const cli_nccl *nccl, const cli_gpu *gpu, const void *in, void *out,
                             size_t count, gw_dtype type, gw_reduction op)
{
    int its_op = NCCL_SUM;

    if (op == GW_REDUCE_MAX || op == GW_REDUCE_MIN)
        its_op = op == GW_REDUCE_MAX ? NCCL_MAX : NCCL_MIN;
    return check(api.allreduce(in, out, count, type == GW_F32 ? NCCL_FLOAT32 : NCCL_FLOAT64, its_op,
                               nccl->comm, gpu->stream),
                 "ncclAllReduce");
}
