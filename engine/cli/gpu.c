#include "cli/gpu.h"

#include "cli/job.h"

#include <gradweave/cuda.h>

#include <string.h>

static gw_status take(cli_gpu *gpu, int place_in_host, uint64_t *address)
{
    int visible = 0;
    void *previous;

    if (cli_probe.count == NULL)
        return gw_fail(GW_ERR_UNSUPPORTED, "this build has no CUDA; see ./run build --cuda");
    GW_TRY(cli_probe.count(&visible));

    gpu->ordinal = place_in_host % visible;
    GW_TRY(cli_probe.describe(gpu->ordinal, &gpu->name, address));
    GW_TRY(gw_cuda.enter(gpu->ordinal, &previous));
    GW_TRY(gw_cuda.open_stream(gpu->ordinal, &gpu->stream));
    gpu->emulated = strcmp(gpu->name.chars, "stand-in") == 0;
    return GW_OK;
}

/* Collective over `host`. Whether no rank before this one has the GPU at `address`. */
static bool is_first_on(MPI_Comm host, int place, uint64_t address)
{
    int ranks;
    bool first = true;

    MPI_Comm_size(host, &ranks);
    for (int other = 0; other < ranks; other++) {
        uint64_t theirs = address;
        MPI_Bcast(&theirs, 1, MPI_UINT64_T, other, host);
        first &= other >= place || theirs != address;
    }
    return first;
}

gw_status cli_gpu_open(cli_gpu *gpu)
{
    MPI_Comm host;
    int place;
    uint64_t address = 0;

    *gpu = (cli_gpu){0};
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &host);
    MPI_Comm_rank(host, &place);
    const gw_status status = cli_agree(take(gpu, place, &address));
    if (status == GW_OK) {
        gpu->in_use = is_first_on(host, place, address);
        MPI_Allreduce(MPI_IN_PLACE, &gpu->in_use, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
        gw_cuda_set_stream(gpu->stream);
    }
    MPI_Comm_free(&host);
    return status == GW_OK ? GW_OK : gw_fail(status, "--gpu: %s", gw_last_error());
}

void cli_gpu_close(cli_gpu *gpu)
{
    if (gpu->stream == NULL)
        return;
    gw_cuda_set_stream(NULL);
    gw_cuda.close_stream(gpu->ordinal, gpu->stream);
}

static gw_status allocated(gw_status status, size_t bytes, void **memory)
{
    if (status == GW_OK)
        return GW_OK;
    *memory = NULL;
    return gw_fail(status, "the benchmark's %zu bytes: %s", bytes, gw_last_error());
}

gw_status cli_gpu_allocate(const cli_gpu *gpu, size_t bytes, void **memory)
{
    return allocated(gw_cuda.allocate(gpu->ordinal, bytes, memory), bytes, memory);
}

gw_status cli_gpu_allocate_pinned(const cli_gpu *gpu, size_t bytes, void **memory)
{
    return allocated(gw_cuda.allocate_pinned(gpu->ordinal, bytes, memory), bytes, memory);
}

void cli_gpu_free(const cli_gpu *gpu, void *memory)
{
    gw_cuda.release(gpu->ordinal, memory);
}

void cli_gpu_free_pinned(const cli_gpu *gpu, void *memory)
{
    gw_cuda.release_pinned(gpu->ordinal, memory);
}

gw_status cli_gpu_copy(const cli_gpu *gpu, void *to, const void *from, size_t bytes)
{
    GW_TRY(gw_cuda.copy(gpu->ordinal, gpu->stream, to, from, bytes));
    return cli_gpu_finish(gpu);
}

gw_status cli_gpu_finish(const cli_gpu *gpu)
{
    return gw_cuda.finish(gpu->ordinal, gpu->stream);
}
