/* Narrowing to f16 with a carry. A warp takes a group. */
#include "codelets/reduce/values.cuh"

#include "codelets/cuda/warp.cuh"

namespace gw
{
namespace
{

constexpr int WARPS = 4;
static_assert(GW_HALF_GROUP == TILE);

GW_DEVICE size_t group()
{
    return size_t{blockIdx.x} * WARPS + warp();
}

__global__ void __launch_bounds__(WARPS *WARP)
    locate_in_groups(size_t count, float *places, const float *result, const float *carry)
{
    const size_t first = group() * TILE;
    const int n = share(count, first, TILE);
    uint64_t best = 0; /* the excess, above bits that put the earlier of two places first */

    if (n == 0)
        return;
    for (int i = lane(); i < n; i += WARP) {
        const uint64_t excess = gw_f16_excess(result, carry, first + i);
        best = GW_MAX(best, excess << 32 | ~uint32_t(i));
    }
    for (int by = WARP / 2; by > 0; by /= 2) {
        const uint64_t other = __shfl_xor_sync(ALL, best, by);
        best = GW_MAX(best, other);
    }
    if (lane() == 0)
        places[group()] = best >> 32 != 0 ? float(~uint32_t(best)) : -1;
}

__global__ void __launch_bounds__(WARPS *WARP)
    probe_groups(size_t count, float *places, const uint16_t *input)
{
    const size_t first = group() * TILE;

    if (first < count && lane() == 0)
        places[group()] =
            places[group()] >= 0 ? gw_f16_widen(input[first + size_t(places[group()])]) : 0;
}

__global__ void __launch_bounds__(WARPS *WARP)
    narrow_groups(size_t count, uint16_t *out, const float *result, float *carry,
                  const float *probes)
{
    const size_t first = group() * TILE;
    const int n = share(count, first, TILE);
    const float probe = n > 0 && probes != nullptr ? probes[group()] : 0;

    for (int i = lane(); i < n; i += WARP)
        out[first + i] = gw_f16_narrow_with(result, carry, first + i, probe);
}

} // namespace

int locate(const gw_cuda_queue *on, size_t count, float *places, const float *result,
           const float *carry)
{
    return launch(on->stream, locate_in_groups, gw_divide_up(count, WARPS * TILE), WARPS * WARP,
                  count, places, result, carry);
}

int probe(const gw_cuda_queue *on, size_t count, float *places, const uint16_t *input)
{
    return launch(on->stream, probe_groups, gw_divide_up(count, WARPS * TILE), WARPS * WARP, count,
                  places, input);
}

int narrow_carrying(const gw_cuda_queue *on, size_t count, uint16_t *out, const float *result,
                    float *carry, const float *probes)
{
    return launch(on->stream, narrow_groups, gw_divide_up(count, WARPS * TILE), WARPS * WARP, count,
                  out, result, carry, probes);
}

} // namespace gw
