#include "cli/cuda/probe.h"

#include <cuda_runtime_api.h>

static gw_status count(int *gpus)
{
    const cudaError_t result = cudaGetDeviceCount(gpus);

    if (result == cudaSuccess && *gpus > 0)
        return GW_OK;
    return gw_fail(GW_ERR_UNSUPPORTED, "there is no usable GPU: %s",
                   cudaGetErrorString(result != cudaSuccess ? result : cudaErrorNoDevice));
}

static gw_status describe(int gpu, gw_text *name, uint64_t *address)
{
    struct cudaDeviceProp p;
    const cudaError_t result = cudaGetDeviceProperties(&p, gpu);

    if (result == cudaSuccess) {
        gw_text_add(name, "%s", p.name);
        *address = (uint64_t)p.pciDomainID << 32 | (uint64_t)(p.pciBusID << 16 | p.pciDeviceID);
    }
    return gw_cuda.check(gpu, result, "cudaGetDeviceProperties");
}

static gw_status open_timer(int gpu, gw_event *event)
{
    return gw_cuda.check(gpu, cudaEventCreateWithFlags(event, cudaEventDefault), "making an event");
}

static gw_status elapsed(int gpu, gw_event from, gw_event to, double *seconds)
{
    float milliseconds = 0;
    const cudaError_t result = cudaEventElapsedTime(&milliseconds, from, to);

    *seconds = 1e-3 * milliseconds;
    return gw_cuda.check(gpu, result, "cudaEventElapsedTime");
}

const cli_probe_calls cli_probe = {count, describe, open_timer, elapsed};
