/* GPUs, contexts and errors. */
#include "tests/runtime/cuda/standin/state.h"

#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

standin_settings settings = {SIZE_MAX, SIZE_MAX};
standin_counts counts;
cudaError_t faults[STANDIN_GPUS];
unsigned mendings;
int chosen_gpus;

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static int contexts[STANDIN_GPUS];
static _Thread_local int *context;
static _Thread_local cudaError_t last_error;

void lock(void)
{
    pthread_mutex_lock(&mutex);
}

void unlock(void)
{
    pthread_mutex_unlock(&mutex);
}

void die(const char *why)
{
    fprintf(stderr, "CUDA stand-in: %s\n", why);
    abort();
}

void *allocate(size_t bytes)
{
    void *memory = malloc(bytes);
    if (memory == NULL)
        die("out of the host's memory");
    return memory;
}

static int current(void)
{
    return context != NULL ? (int)(context - contexts) : 0;
}

int enter(void)
{
    lock();
    context = &contexts[current()];
    counts.has_context[current()] = true;
    return current();
}

cudaError_t leave(int gpu, cudaError_t result)
{
    if (faults[gpu] != cudaSuccess)
        result = faults[gpu];
    unlock();
    if (result != cudaSuccess)
        last_error = result;
    return result;
}

standin_settings standin_defaults(void)
{
    return (standin_settings){SIZE_MAX, SIZE_MAX};
}

void standin_set(standin_settings wanted)
{
    lock();
    settings = wanted;
    unlock();
}

void standin_choose_gpus(int number)
{
    chosen_gpus = number;
}

standin_counts standin_count(void)
{
    lock();
    const standin_counts now = counts;
    unlock();
    return now;
}

void standin_mend(void)
{
    lock();
    settings = standin_defaults();
    mendings++;
    for (int gpu = 0; gpu < STANDIN_GPUS; gpu++)
        faults[gpu] = cudaSuccess;
    unlock();
}

cudaError_t cudaGetDeviceCount(int *count)
{
    *count = STANDIN_GPUS;
    return cudaSuccess;
}

cudaError_t cudaGetDevice(int *device)
{
    *device = current();
    return cudaSuccess;
}

cudaError_t cudaSetDevice(int device)
{
    if (device < 0 || device >= STANDIN_GPUS)
        return last_error = cudaErrorInvalidDevice;
    context = &contexts[device];
    return leave(enter(), cudaSuccess);
}

cudaError_t cudaGetDeviceProperties(struct cudaDeviceProp *prop, int device)
{
    *prop = (struct cudaDeviceProp){.name = "stand-in",
                                    .uuid = {{(char)chosen_gpus, (char)device}},
                                    .totalGlobalMem = 1 << 30,
                                    .major = 8,
                                    .multiProcessorCount = 2,
                                    .concurrentKernels = 1,
                                    .unifiedAddressing = 1,
                                    .pciBusID = device};
    return cudaSuccess;
}

cudaError_t cudaDeviceGetPCIBusId(char *pciBusId, int len, int device)
{
    snprintf(pciBusId, (size_t)len, "0000:%02X:00.0", device);
    return cudaSuccess;
}

cudaError_t cudaDeviceCanAccessPeer(int *canAccessPeer, int device, int peerDevice)
{
    (void)device;
    (void)peerDevice;
    *canAccessPeer = 0;
    return cudaSuccess;
}

cudaError_t cudaDeviceSynchronize(void)
{
    die("cudaDeviceSynchronize() stalls the application");
}

cudaError_t cudaDeviceReset(void)
{
    const int gpu = enter();

    drain(gpu);
    destroy_buffers(gpu);
    counts.resets++;
    faults[gpu] = cudaSuccess;
    return leave(gpu, cudaSuccess);
}

cudaError_t cudaGetLastError(void)
{
    const cudaError_t error = last_error;
    last_error = cudaSuccess;
    return error;
}

const char *cudaGetErrorString(cudaError_t error)
{
    switch (error) {
    case cudaErrorMemoryAllocation:
        return "out of memory";
    case cudaErrorIllegalAddress:
        return "an illegal memory access was encountered";
    case cudaErrorInvalidResourceHandle:
        return "invalid resource handle";
    case cudaErrorLaunchOutOfResources:
        return "too many resources requested for launch";
    case cudaErrorStreamCaptureUnsupported:
        return "operation not permitted when stream is capturing";
    default:
        return "unknown error";
    }
}

CUresult cuCtxGetCurrent(CUcontext *pctx)
{
    *pctx = (CUcontext)context;
    return CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext ctx)
{
    context = (int *)ctx;
    return CUDA_SUCCESS;
}
