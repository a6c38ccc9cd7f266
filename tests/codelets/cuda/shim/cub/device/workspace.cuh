/* CUB's calls for a whole GPU first tell how much storage they need, and then overwrite it. */
#ifndef GW_TESTS_CODELETS_CUDA_SHIM_CUB_DEVICE_WORKSPACE_CUH
#define GW_TESTS_CODELETS_CUDA_SHIM_CUB_DEVICE_WORKSPACE_CUH

#include <cuda_runtime.h>

namespace shim
{

/* As CubDebug(), through which every result passes: it takes the thread's last error for its own.
 */
inline cudaError_t debug(cudaError_t error)
{
    const cudaError_t last = cudaGetLastError();
    return error != cudaSuccess ? error : last;
}

template <class Work>
cudaError_t queue_with(void *storage, size_t &bytes, size_t items, cudaStream_t stream, Work work)
{
    const size_t needed = 256 + items;

    if (storage == nullptr) {
        bytes = needed;
        return debug(cudaSuccess);
    }
    if (bytes < needed)
        return debug(cudaErrorInvalidValue);
    return debug(queue(stream, [=] {
        memset(storage, 0xa5, needed);
        work();
    }));
}

} // namespace shim

#endif
