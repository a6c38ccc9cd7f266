/* CUB's sum over a block. As there, its storage may be used again only after a barrier. */
#ifndef GW_TESTS_CODELETS_CUDA_SHIM_CUB_BLOCK_BLOCK_SCAN_CUH
#define GW_TESTS_CODELETS_CUDA_SHIM_CUB_BLOCK_BLOCK_SCAN_CUH

#include <cuda_runtime.h>

namespace cub
{

enum BlockScanAlgorithm {
    BLOCK_SCAN_RAKING,
    BLOCK_SCAN_WARP_SCANS
};

template <class Value, int threads, BlockScanAlgorithm = BLOCK_SCAN_RAKING> struct BlockScan {
    struct TempStorage {
        Value before[threads + 1];
    };

    explicit BlockScan(TempStorage &storage) : before(storage.before)
    {
    }

    void ExclusiveSum(Value in, Value &out, Value &total, SHIM_HERE)
    {
        if (blockDim.x != threads)
            shim::fault("a scan is declared for another size of block", at);
        before[threadIdx.x + 1] = in;
        __syncthreads(at);
        for (int i = 0; i < threads && threadIdx.x == 0; i++)
            before[i + 1] += before[i];
        __syncthreads(at);
        out = before[threadIdx.x];
        total = before[threads];
    }

    Value *before;
};

} // namespace cub

#endif
