/* As much of NVIDIA's driver as a build without CUDA uses, with one array as its GPU's memory. */
#include <stddef.h>
#include <stdint.h>

float gpu_memory[16];

int cuPointerGetAttributes(unsigned count, const int *attributes, void **values,
                           unsigned long long pointer)
{
    enum {
        MEMORY_TYPE = 2,
        DEVICE_ORDINAL = 9,
        DEVICE = 2
    };
    const int on_gpu = pointer - (uintptr_t)gpu_memory < sizeof gpu_memory;

    for (unsigned i = 0; i < count; i++) {
        *(int *)values[i] = 0;
        if (on_gpu && attributes[i] == MEMORY_TYPE)
            *(int *)values[i] = DEVICE;
        if (on_gpu && attributes[i] == DEVICE_ORDINAL)
            *(int *)values[i] = 3;
    }
    return 0;
}

int cuCtxGetCurrent(void **context)
{
    *context = NULL;
    return 0;
}

int cuCtxSetCurrent(void *context)
{
    return context != NULL;
}
