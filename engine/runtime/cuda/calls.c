/* The only file of the runtime that calls the CUDA runtime. */
#include "codelets/cuda/launchers.h"
#include "codelets/cuda/table_launchers.h"
#include "runtime/driver.h"
#include "runtime/gpu.h"

#include <cuda_runtime_api.h>
#include <strings.h>

static gw_status check(int gpu, int result, const char *what)
{
    if (result == cudaSuccess)
        return GW_OK;
    /* Or the application would take it for a failure of its own next launch. */
    cudaGetLastError();
    return gw_fail(result == cudaErrorMemoryAllocation ? GW_ERR_MEMORY : GW_ERR_DEVICE,
                   "%s failed on GPU %d: %s", what, gpu, cudaGetErrorString((cudaError_t)result));
}

static bool is_at(int gpu, const char *bus)
{
    char address[32];
    return cudaDeviceGetPCIBusId(address, sizeof address, gpu) == cudaSuccess &&
           strcasecmp(address, bus) == 0;
}

static gw_status current(int *gpu)
{
    return check(0, cudaGetDevice(gpu), "cudaGetDevice");
}

static gw_status enter(int gpu, void **previous)
{
    *previous = gw_driver_context();
    return check(gpu, cudaSetDevice(gpu), "cudaSetDevice");
}

static gw_status reside(int gpu)
{
    enum cudaStreamCaptureMode mode = cudaStreamCaptureModeRelaxed;
    cudaError_t result = cudaSetDevice(gpu);

    if (result == cudaSuccess)
        result = cudaThreadExchangeStreamCaptureMode(&mode);
    return check(gpu, result, "starting a thread");
}

/* Runs `call` with the GPU current, and gives its status. */
#define ON_GPU(gpu, what, call)                \
    __extension__({                            \
        void *previous;                        \
        gw_status ran = enter(gpu, &previous); \
        if (ran == GW_OK)                      \
            ran = check(gpu, call, what);      \
        gw_driver_restore(previous);           \
        ran;                                   \
    })

/* The same for a call that frees something: its failure must not hide the error being reported. */
#define TIDY_UP(gpu, call)                                              \
    do {                                                                \
        void *previous = gw_driver_context();                           \
        if (cudaSetDevice(gpu) != cudaSuccess || (call) != cudaSuccess) \
            cudaGetLastError();                                         \
        gw_driver_restore(previous);                                    \
    } while (0)

static gw_status allocate(int gpu, size_t bytes, void **memory)
{
    return ON_GPU(gpu, "cudaMalloc", cudaMalloc(memory, bytes));
}

static void release(int gpu, void *memory)
{
    if (memory != NULL)
        TIDY_UP(gpu, cudaFree(memory));
}

static gw_status allocate_pinned(int gpu, size_t bytes, void **memory)
{
    return ON_GPU(gpu, "cudaHostAlloc", cudaHostAlloc(memory, bytes, cudaHostAllocMapped));
}

static void release_pinned(int gpu, void *memory)
{
    if (memory != NULL)
        TIDY_UP(gpu, cudaFreeHost(memory));
}

/* Other ranks wait for this work, so it goes ahead of the application's. */
static cudaError_t create_urgent_stream(gw_stream *stream)
{
    int least = 0;
    int greatest = 0;
    const cudaError_t result = cudaDeviceGetStreamPriorityRange(&least, &greatest);
    return result == cudaSuccess
               ? cudaStreamCreateWithPriority(stream, cudaStreamNonBlocking, greatest)
               : result;
}

static gw_status open_stream(int gpu, gw_stream *stream)
{
    return ON_GPU(gpu, "making a stream", create_urgent_stream(stream));
}

static void close_stream(int gpu, gw_stream stream)
{
    if (stream != NULL)
        TIDY_UP(gpu, cudaStreamDestroy(stream));
}

static gw_status copy(int gpu, gw_stream stream, void *to, const void *from, size_t bytes)
{
    return ON_GPU(gpu, "a copy", cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream));
}

static gw_status zero(int gpu, gw_stream stream, void *memory, size_t bytes)
{
    return ON_GPU(gpu, "cudaMemsetAsync", cudaMemsetAsync(memory, 0, bytes, stream));
}

static gw_status finish(int gpu, gw_stream stream)
{
    return ON_GPU(gpu, "a kernel or a copy", cudaStreamSynchronize(stream));
}

static cudaError_t record_event(gw_stream stream, gw_event *event)
{
    enum cudaStreamCaptureStatus capture = cudaStreamCaptureStatusNone;
    cudaError_t result = cudaStreamIsCapturing(stream, &capture);

    /* Captured work has not been queued, so there is nothing to wait for yet. */
    if (result == cudaSuccess && capture != cudaStreamCaptureStatusNone)
        result = cudaErrorStreamCaptureUnsupported;
    if (result == cudaSuccess && *event == NULL)
        result = cudaEventCreateWithFlags(event, cudaEventDisableTiming);
    return result == cudaSuccess ? cudaEventRecord(*event, stream) : result;
}

static gw_status record(int gpu, gw_stream stream, gw_event *event)
{
    return ON_GPU(gpu, "recording an event on a stream", record_event(stream, event));
}

static gw_status follow(int gpu, gw_stream stream, gw_event event)
{
    return ON_GPU(gpu, "cudaStreamWaitEvent", cudaStreamWaitEvent(stream, event, 0));
}

/* Only from the GPU's own thread, which resides there. */
static gw_status query(int gpu, gw_event event, bool *passed)
{
    const cudaError_t result = cudaEventQuery(event);

    *passed = result != cudaErrorNotReady;
    /* The callers' kernels run on this thread, and may ask for its last error. */
    if (!*passed)
        cudaGetLastError();
    return *passed ? check(gpu, result, "a kernel or a copy") : GW_OK;
}

static void close_event(int gpu, gw_event event)
{
    if (event != NULL)
        TIDY_UP(gpu, cudaEventDestroy(event));
}

static gw_event stamp(int gpu, gw_stream stream)
{
    gw_event event = NULL;

    TIDY_UP(gpu, cudaEventCreateWithFlags(&event, cudaEventDefault));
    if (event != NULL)
        TIDY_UP(gpu, record_event(stream, &event));
    return event;
}

static bool elapsed(int gpu, gw_event from, gw_event to, double *seconds)
{
    float milliseconds = 0;
    cudaError_t result = cudaErrorUnknown;

    TIDY_UP(gpu, result = cudaEventElapsedTime(&milliseconds, from, to));
    *seconds = 1e-3 * milliseconds;
    return result == cudaSuccess;
}

const gw_gpu_calls gw_cuda = {
    .is_at = is_at,
    .current = current,
    .enter = enter,
    .reside = reside,
    .allocate = allocate,
    .release = release,
    .allocate_pinned = allocate_pinned,
    .release_pinned = release_pinned,
    .open_stream = open_stream,
    .close_stream = close_stream,
    .copy = copy,
    .zero = zero,
    .finish = finish,
    .record = record,
    .follow = follow,
    .query = query,
    .close_event = close_event,
    .stamp = stamp,
    .elapsed = elapsed,
    .check = check,
    .launchers = &gw_cuda_launchers,
    .table_launchers = &gw_cuda_table_launchers,
};
