/* The only file of the engine that calls the CUDA runtime. */
#include "base/hash.h"
#include "codelets/cuda/launchers.h"
#include "codelets/table/launchers.h"
#include "cuda/driver.h"
#include "cuda/gpu.h"

#include <cuda_runtime_api.h>
#include <string.h>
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

static bool succeeds(cudaError_t result)
{
    if (result != cudaSuccess)
        cudaGetLastError();
    return result == cudaSuccess;
}

static int count(void)
{
    int gpus = 0;
    return succeeds(cudaGetDeviceCount(&gpus)) ? gpus : 0;
}

static uint64_t identity(int gpu)
{
    struct cudaDeviceProp properties = {0};

    succeeds(cudaGetDeviceProperties(&properties, gpu));
    return gw_hash(0, &properties.uuid, sizeof properties.uuid) | 1;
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

/* What a thread had before it came to a GPU for one call. */
typedef struct visit {
    void *context;
    enum cudaStreamCaptureMode mode;
    bool relaxed;
} visit;

/* In any other mode, allocating or waiting would ruin a CUDA graph that is being captured. */
static cudaError_t arrive(int gpu, visit *v)
{
    *v = (visit){gw_driver_context(), cudaStreamCaptureModeRelaxed};
    const cudaError_t result = cudaSetDevice(gpu);
    v->relaxed =
        result == cudaSuccess && cudaThreadExchangeStreamCaptureMode(&v->mode) == cudaSuccess;
    return result;
}

static void depart(visit *v)
{
    if (v->relaxed)
        cudaThreadExchangeStreamCaptureMode(&v->mode);
    gw_driver_restore(v->context);
}

/* Runs `call` with the GPU current, and gives its status. */
#define ON_GPU(gpu, what, call)                                                            \
    __extension__({                                                                        \
        visit v;                                                                           \
        const cudaError_t arrived = arrive(gpu, &v);                                       \
        const gw_status ran = check(gpu, arrived == cudaSuccess ? (call) : arrived, what); \
        depart(&v);                                                                        \
        ran;                                                                               \
    })

/* The same for a call that frees something: its failure must not hide the error being reported. */
#define TIDY_UP(gpu, call)                                           \
    do {                                                             \
        visit v;                                                     \
        if (arrive(gpu, &v) != cudaSuccess || (call) != cudaSuccess) \
            cudaGetLastError();                                      \
        depart(&v);                                                  \
    } while (0)

static cudaError_t load_modules(void)
{
    for (const gw_cuda_module *module = gw_cuda_modules; module != NULL; module = module->next) {
        cudaFunction_t function = NULL;
        const cudaError_t result = cudaGetFuncBySymbol(&function, module->kernel);
        if (result != cudaSuccess)
            return result;
        gw_driver_load_module_of(function);
    }
    return cudaSuccess;
}

static void load_kernels(int gpu)
{
    TIDY_UP(gpu, load_modules());
}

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

_Static_assert(sizeof(gw_ipc_handle) == sizeof(cudaIpcMemHandle_t), "a handle is CUDA's");

static bool export_memory(int gpu, void *memory, gw_ipc_handle *handle)
{
    cudaError_t result = cudaErrorUnknown;

    TIDY_UP(gpu, result = cudaIpcGetMemHandle((cudaIpcMemHandle_t *)handle, memory));
    return result == cudaSuccess;
}

static void *map_memory(int gpu, const gw_ipc_handle *handle)
{
    cudaError_t result = cudaErrorUnknown;
    cudaIpcMemHandle_t theirs;
    void *memory = NULL;

    memcpy(&theirs, handle, sizeof theirs);
    TIDY_UP(gpu, result = cudaIpcOpenMemHandle(&memory, theirs, cudaIpcMemLazyEnablePeerAccess));
    return result == cudaSuccess ? memory : NULL;
}

static void unmap_memory(int gpu, void *memory)
{
    if (memory != NULL)
        TIDY_UP(gpu, cudaIpcCloseMemHandle(memory));
}

/* Not the default pool, whose allocations may be made to wait for the application's streams. */
static gw_pool open_pool(int gpu)
{
    const struct cudaMemPoolProps properties = {.allocType = cudaMemAllocationTypePinned,
                                                .location = {cudaMemLocationTypeDevice, gpu}};
    cudaError_t result = cudaErrorUnknown;
    gw_pool pool = NULL;

    TIDY_UP(gpu, result = cudaMemPoolCreate(&pool, &properties));
    return result == cudaSuccess ? pool : NULL;
}

static void close_pool(int gpu, gw_pool pool)
{
    if (pool != NULL)
        TIDY_UP(gpu, cudaMemPoolDestroy(pool));
}

/* That makes an allocation ready for other streams, and gives what was freed back to the system. */
static cudaError_t then_synchronize(cudaError_t result, gw_stream stream)
{
    return result == cudaSuccess ? cudaStreamSynchronize(stream) : result;
}

static gw_status allocate_pooled(int gpu, gw_pool pool, gw_stream stream, size_t bytes,
                                 void **memory)
{
    return ON_GPU(gpu, "an allocation",
                  then_synchronize(cudaMallocFromPoolAsync(memory, bytes, pool, stream), stream));
}

static void release_pooled(int gpu, gw_stream stream, void *memory)
{
    TIDY_UP(gpu, then_synchronize(cudaFreeAsync(memory, stream), stream));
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

static cudaError_t query_event(gw_event event, bool *passed)
{
    const cudaError_t result = cudaEventQuery(event);
    if (result != cudaErrorNotReady)
        return result;

    *passed = false;
    /* The callers' kernels run on this thread, and may ask for its last error. */
    cudaGetLastError();
    return cudaSuccess;
}

static gw_status query(int gpu, gw_event event, bool *passed)
{
    *passed = true;
    return ON_GPU(gpu, "a kernel or a copy", query_event(event, passed));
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
    .count = count,
    .identity = identity,
    .is_at = is_at,
    .current = current,
    .enter = enter,
    .reside = reside,
    .load_kernels = load_kernels,
    .allocate = allocate,
    .release = release,
    .allocate_pinned = allocate_pinned,
    .release_pinned = release_pinned,
    .export_memory = export_memory,
    .map_memory = map_memory,
    .unmap_memory = unmap_memory,
    .open_pool = open_pool,
    .close_pool = close_pool,
    .allocate_pooled = allocate_pooled,
    .release_pooled = release_pooled,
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
