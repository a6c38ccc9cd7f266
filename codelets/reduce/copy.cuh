/* The op that copies. A copy of its own costs a GPU as long as 5 MB more would. */
#ifndef GW_CODELETS_REDUCE_COPY_CUH
#define GW_CODELETS_REDUCE_COPY_CUH

#include "codelets/cuda/op.cuh"

namespace gw
{

template <class Unit> GW_DEVICE void copy_units(void *to, const void *from, int bytes)
{
    constexpr int IN_FLIGHT = 8;
    const int units = bytes / int(sizeof(Unit));

#pragma unroll 1
    for (int first = lane(); first < units; first += IN_FLIGHT * WARP) {
        Unit held[IN_FLIGHT] = {};
        UNROLLED
        for (int k = 0; k < IN_FLIGHT; k++)
            if (k * WARP < units - first)
                held[k] = (static_cast<const Unit *>(from) + first)[k * WARP];
        UNROLLED
        for (int k = 0; k < IN_FLIGHT; k++)
            if (k * WARP < units - first)
                (static_cast<Unit *>(to) + first)[k * WARP] = held[k];
    }
}

struct copying {
    void *to;
    const void *from;
    int size; /* of a value */

    GW_DEVICE void operator()(const item &my) const
    {
        my.each_run(TILE, [&](size_t first, int n) {
            char *target = global<char>(to) + first * size;
            const char *source = global<char>(from) + first * size;
            const uintptr_t low_bits = uintptr_t(target) | uintptr_t(source) | uintptr_t(n * size);

            if (low_bits % 16 == 0)
                copy_units<pack<uint32_t, 4>>(target, source, n * size);
            else if (low_bits % 4 == 0)
                copy_units<uint32_t>(target, source, n * size);
            else if (low_bits % 2 == 0)
                copy_units<uint16_t>(target, source, n * size);
            else
                copy_units<uint8_t>(target, source, n * size);
        });
    }
};

} // namespace gw

#endif
