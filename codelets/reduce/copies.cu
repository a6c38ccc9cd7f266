/* Many copies in one launch. A copy of its own costs a GPU as long as 5 MB more would. */
#include "codelets/cuda/warp.cuh"
#include "codelets/reduce/values.cuh"

namespace gw
{
namespace
{

constexpr int THREADS = 256;
constexpr size_t CTA_BYTES = 16 << 10;

struct copy_table {
    gw_cuda_batch copies;
    unsigned first_cta[GW_CUDA_BATCH_ROOM];
};

template <class Unit> GW_DEVICE void copy_units(void *to, const void *from, int bytes)
{
    constexpr int IN_FLIGHT = 4;
    const int units = bytes / int(sizeof(Unit));

#pragma unroll 1
    for (int first = int(threadIdx.x); first < units; first += IN_FLIGHT * THREADS) {
        Unit held[IN_FLIGHT] = {};
        UNROLLED
        for (int k = 0; k < IN_FLIGHT; k++)
            if (first + k * THREADS < units)
                held[k] = static_cast<const Unit *>(from)[first + k * THREADS];
        UNROLLED
        for (int k = 0; k < IN_FLIGHT; k++)
            if (first + k * THREADS < units)
                static_cast<Unit *>(to)[first + k * THREADS] = held[k];
    }
}

__global__ void __launch_bounds__(THREADS) copy_parts(const __grid_constant__ copy_table table)
{
    const int mine = part_of_cta(table.first_cta, table.copies.count);
    const gw_cuda_copy &copy = table.copies.at[mine];
    const size_t skipped = (blockIdx.x - table.first_cta[mine]) * CTA_BYTES;
    const int bytes = share(copy.bytes, skipped, CTA_BYTES);
    char *to = static_cast<char *>(copy.to) + skipped;
    const char *from = static_cast<const char *>(copy.from) + skipped;
    const uintptr_t low_bits = uintptr_t(to) | uintptr_t(from) | uintptr_t(bytes);

    if (low_bits % 16 == 0)
        copy_units<pack<uint32_t, 4>>(to, from, bytes);
    else if (low_bits % 4 == 0)
        copy_units<uint32_t>(to, from, bytes);
    else
        copy_units<uint8_t>(to, from, bytes);
}

} // namespace

int copy_all(const gw_cuda_queue *on, const gw_cuda_batch *copies)
{
    copy_table table = {*copies};
    size_t ctas = 0;

    for (int i = 0; i < copies->count; i++) {
        table.first_cta[i] = unsigned(ctas);
        ctas += gw_divide_up(copies->at[i].bytes, CTA_BYTES);
    }
    return launch(on->stream, copy_parts, ctas, THREADS, table);
}

} // namespace gw
