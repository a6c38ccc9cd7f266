/* The capture of a CUDA graph, one at a time and in the global mode. It records nothing. */
#include "tests/runtime/cuda/standin/state.h"

static cudaStream_t capturing;
static bool ruined;
static _Thread_local enum cudaStreamCaptureMode threads_mode = cudaStreamCaptureModeGlobal;

bool is_capturing(cudaStream_t stream)
{
    return stream != NULL && stream == capturing;
}

bool ruins_capture(void)
{
    const bool ruins = capturing != NULL && threads_mode != cudaStreamCaptureModeRelaxed;

    ruined |= ruins;
    return ruins;
}

cudaError_t cudaThreadExchangeStreamCaptureMode(enum cudaStreamCaptureMode *mode)
{
    const enum cudaStreamCaptureMode before = threads_mode;

    threads_mode = *mode;
    *mode = before;
    return cudaSuccess;
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, enum cudaStreamCaptureMode mode)
{
    const int gpu = enter();

    if (capturing != NULL || mode != cudaStreamCaptureModeGlobal)
        die("a capture that is not emulated");
    capturing = stream;
    ruined = false;
    return leave(gpu, cudaSuccess);
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t *pGraph)
{
    const int gpu = enter();

    if (!is_capturing(stream))
        return leave(gpu, cudaErrorIllegalState);
    capturing = NULL;
    *pGraph = NULL;
    return leave(gpu, ruined ? cudaErrorStreamCaptureInvalidated : cudaSuccess);
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph)
{
    (void)graph;
    return cudaSuccess;
}
