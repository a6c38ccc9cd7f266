/* How every kernel is launched. */
#ifndef GW_CODELETS_CUDA_LAUNCH_CUH
#define GW_CODELETS_CUDA_LAUNCH_CUH

#include <cuda_runtime.h>
#include <math.h>

#include "codelets/cuda/launchers.h"

#define GW_DEVICE __device__ __forceinline__

namespace gw
{

/* Lists each file that includes this, so that its kernels can be loaded ahead of a launch. */
namespace
{

__global__ void landmark()
{
}

__attribute__((constructor)) void list_module()
{
    static const gw_cuda_module module = {reinterpret_cast<const void *>(landmark),
                                          gw_cuda_modules};
    gw_cuda_modules = &module;
}

} // namespace

template <class Type> struct given {
    using type = Type;
};

/* Unlike <<< >>>, this returns its own error, and it compiles as C++ for the tests' emulation. */
template <class... Parameters>
int launch(cudaStream_t stream, void (*kernel)(Parameters...), size_t ctas, int threads,
           const typename given<Parameters>::type &...arguments)
{
    void *addresses[] = {const_cast<Parameters *>(&arguments)...};

    if (ctas == 0)
        return cudaSuccess;
    if (ctas > INT32_MAX)
        return cudaErrorInvalidConfiguration;
    return cudaLaunchKernel(kernel, dim3(unsigned(ctas)), dim3(threads), addresses, 0, stream);
}

/* Launches one after another, which end at the first error. */
struct sequence {
    cudaStream_t stream;
    int error = cudaSuccess;

    template <class... Arguments> void then(const Arguments &...arguments)
    {
        if (error == cudaSuccess)
            error = launch(stream, arguments...);
    }

    void clear(void *memory, size_t bytes)
    {
        if (error == cudaSuccess)
            error = cudaMemsetAsync(memory, 0, bytes, stream);
    }
};

} // namespace gw

#endif
