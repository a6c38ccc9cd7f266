/* CUB's sums over an array. They may be in place. */
#ifndef GW_TESTS_CODELETS_CUDA_SHIM_CUB_DEVICE_DEVICE_SCAN_CUH
#define GW_TESTS_CODELETS_CUDA_SHIM_CUB_DEVICE_DEVICE_SCAN_CUH

#include <cub/device/workspace.cuh>
#include <numeric>

namespace cub
{

struct DeviceScan {
    template <class In, class Out>
    static cudaError_t ExclusiveSum(void *storage, size_t &bytes, const In *in, Out *out,
                                    size_t items, cudaStream_t stream = nullptr)
    {
        return shim::queue_with(storage, bytes, items, stream, [=] {
            In sum = 0;
            for (size_t i = 0; i < items; i++)
                out[i] = shim::exchange<In>(&sum, sum + in[i]);
        });
    }

    template <class In, class Out>
    static cudaError_t InclusiveSum(void *storage, size_t &bytes, const In *in, Out *out,
                                    size_t items, cudaStream_t stream = nullptr)
    {
        return shim::queue_with(storage, bytes, items, stream,
                                [=] { std::partial_sum(in, in + items, out); });
    }
};

} // namespace cub

#endif
