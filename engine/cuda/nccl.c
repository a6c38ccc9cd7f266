#include "cuda/nccl.h"

#include "base/array.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdatomic.h>
#include <string.h>

gw_nccl_calls gw_nccl;

static const char LIBRARY[] = "libnccl.so.2";

static gw_error failure;
static atomic_bool is_ours;

bool gw_nccl_is_shared(void)
{
    return !is_ours && dlopen(LIBRARY, RTLD_NOW | RTLD_NOLOAD) != NULL;
}

/* The library is never unloaded: its threads may outlive a communicator. */
static void load(void)
{
    const struct {
        const char *name;
        void *function;
    } symbols[] = {
        {"ncclGetVersion", &gw_nccl.get_version},
        {"ncclGetErrorString", &gw_nccl.get_error_string},
        {"ncclGetUniqueId", &gw_nccl.get_unique_id},
        {"ncclCommInitRankConfig", &gw_nccl.init_rank},
        {"ncclCommGetAsyncError", &gw_nccl.get_async_error},
        {"ncclCommDestroy", &gw_nccl.destroy},
        {"ncclCommAbort", &gw_nccl.abort},
        {"ncclGroupStart", &gw_nccl.group_start},
        {"ncclGroupEnd", &gw_nccl.group_end},
        {"ncclSend", &gw_nccl.send},
        {"ncclRecv", &gw_nccl.receive},
        {"ncclAllReduce", &gw_nccl.allreduce},
    };
    is_ours = !gw_nccl_is_shared();
    void *library = dlopen(LIBRARY, RTLD_NOW | RTLD_LOCAL);

    for (size_t i = 0; i < GW_LENGTH(symbols) && failure.status == GW_OK; i++) {
        void *address = library != NULL ? dlsym(library, symbols[i].name) : NULL;
        if (address == NULL)
            gw_error_keep(&failure,
                          gw_fail(GW_ERR_UNSUPPORTED, "no NCCL 2.14 or later: %s", dlerror()));
        memcpy(symbols[i].function, &address, sizeof address);
    }
}

gw_status gw_nccl_load(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, load);
    return gw_error_raise(&failure);
}

gw_status gw_nccl_check(int gpu, int result, const char *what)
{
    if (result == 0 || result == GW_NCCL_IN_PROGRESS)
        return GW_OK;
    return gw_fail(GW_ERR_DEVICE, "%s failed on GPU %d: %s", what, gpu,
                   gw_nccl.get_error_string(result));
}
