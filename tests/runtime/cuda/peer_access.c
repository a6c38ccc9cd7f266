/*
 * Makes any StarPU behave as one that is configured by default. Unless a variable forbids it, that
 * one's CUDA worker enables access to the other workers' GPUs, which makes a context on each.
 */
#include "tests/runtime/cuda/standin/standin.h"

#include <cuda_runtime_api.h>
#include <starpu.h>
#include <stdlib.h>
#include <string.h>

int real_init(struct starpu_driver *driver) __asm__("__real_starpu_driver_init");
int init_with_peers(struct starpu_driver *driver) __asm__("__wrap_starpu_driver_init");

int init_with_peers(struct starpu_driver *driver)
{
    const char *direct = getenv("STARPU_ENABLE_CUDA_GPU_GPU_DIRECT");

    if (driver->type == STARPU_CUDA_WORKER && (direct == NULL || strcmp(direct, "0") != 0))
        for (int gpu = 0; gpu < STANDIN_GPUS; gpu++)
            cudaSetDevice(gpu);
    return real_init(driver);
}
