/* A table's kernels. One file, since CUB's sort is slow to compile. */
#include "codelets/cuda/warp.cuh"
#include "codelets/table/index.h"
#include "codelets/table/launchers.h"
#include "codelets/table/row.h"

#include <cub/device/device_radix_sort.cuh>
#include <cub/device/device_scan.cuh>

namespace
{

constexpr unsigned THREADS = 256;
constexpr size_t MOST_CTAS = 1 << 16;

/* Every kernel is a function of one item. Neighbouring items go to neighbouring threads. */
template <auto body, typename... Arguments>
__global__ void __launch_bounds__(THREADS) for_each(size_t items, Arguments... arguments)
{
    const size_t stride = size_t{gridDim.x} * THREADS;
    for (size_t i = size_t{blockIdx.x} * THREADS + threadIdx.x; i < items; i += stride)
        body(i, arguments...);
}

template <auto body, typename... Arguments>
int each(const gw_cuda_queue *on, size_t items, Arguments... arguments)
{
    const size_t ctas = GW_MIN(gw_divide_up(items, THREADS), MOST_CTAS);
    return gw::launch(on->stream, for_each<body, Arguments...>, ctas, THREADS, items, arguments...);
}

#include "codelets/table/gpu_batch.cuh"
#include "codelets/table/gpu_store.cuh"

} // namespace

const gw_table_launchers gw_cuda_table_launchers = {
    split_bytes, split, merge, scatter, quantize, unquantize, inspect, optimize,
    refill,      find,  fetch, admit,   add,      count_push, put,     remove_records,
};
