/* The ops that narrow to f16 with a carry. A warp takes a group. */
#ifndef GW_CODELETS_REDUCE_CARRY_CUH
#define GW_CODELETS_REDUCE_CARRY_CUH

#include "codelets/cuda/op.cuh"

namespace gw
{

static_assert(GW_HALF_GROUP == TILE);

struct locating {
    float *places;
    const float *result, *carry;

    GW_DEVICE void operator()(const item &my) const
    {
        my.each_run(TILE, [&](size_t first, int n) {
            uint64_t best = 0; /* the excess, above bits that put the earlier of two places first */

            for (int i = lane(); i < n; i += WARP) {
                const uint64_t excess = gw_f16_excess(result, carry, first + i);
                best = GW_MAX(best, excess << 32 | ~uint32_t(i));
            }
            for (int by = WARP / 2; by > 0; by /= 2) {
                const uint64_t other = __shfl_xor_sync(ALL, best, by);
                best = GW_MAX(best, other);
            }
            if (lane() == 0)
                places[first / TILE] = best >> 32 != 0 ? float(~uint32_t(best)) : -1;
        });
    }
};

struct probing {
    float *places;
    const uint16_t *input;

    GW_DEVICE void operator()(const item &my) const
    {
        my.each_run(TILE, [&](size_t first, int) {
            float &place = places[first / TILE];
            if (lane() == 0)
                place = place >= 0 ? gw_f16_widen(input[first + size_t(place)]) : 0;
        });
    }
};

struct narrowing {
    uint16_t *out;
    const float *result;
    float *carry;
    const float *probes;

    GW_DEVICE void operator()(const item &my) const
    {
        my.each_run(TILE, [&](size_t first, int n) {
            const float probe = probes != nullptr ? probes[first / TILE] : 0;
#pragma unroll 1
            for (int i = lane(); i < n; i += WARP)
                out[first + i] = gw_f16_narrow_with(result, carry, first + i, probe);
        });
    }
};

} // namespace gw

#endif
