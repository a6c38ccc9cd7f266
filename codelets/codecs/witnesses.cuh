/* The ops on a code that every kernel has. */
#ifndef GW_CODELETS_CODECS_WITNESSES_CUH
#define GW_CODELETS_CODECS_WITNESSES_CUH

#include "codelets/codecs/message.cuh"

namespace gw
{

/* The values in a piece's code that tell whether it is finite: the first of each coded block, and
 * then those that are sent as they are. */
struct witnesses {
    static constexpr int AN_ITEM = 512;

    size_t block, block_bytes; /* 0 for a sparsifier */
    size_t shortest_block;
    double ratio;
    size_t least_kept;

    __host__ __device__ size_t blocks(size_t count) const
    {
        return block > 0 ? count / block + (count % block >= shortest_block) : 0;
    }

    __host__ __device__ size_t all(size_t count) const
    {
        const gw_sparsifier s = {GW_F32, ratio, 0, 0, 0, false, least_kept};

        if (block == 0)
            return gw_sparse_kept(&s, count);
        return blocks(count) + (count % block < shortest_block ? count % block : 0);
    }
};

struct witnessing {
    witnesses w;
    const uint8_t *code;
    int *report;
    int size; /* of a value */

    GW_DEVICE void operator()(const item &my) const
    {
        const size_t blocks = w.blocks(my.count), all = w.all(my.count);
        const size_t end = GW_MIN((my.number + 1) * w.AN_ITEM, all);
        bool finite = true;

        for (size_t i = my.number * w.AN_ITEM + threadIdx.x; i < end; i += blockDim.x) {
            const size_t before = GW_MIN(i, blocks);
            const void *at = code + my.code_offset + before * w.block_bytes + (i - before) * size;
            finite &= size == 4 ? isfinite(*global<float>(at)) : isfinite(*global<double>(at));
        }
        report_if(!finite, report);
    }
};

/* Writes the key of a message that has no values. */
struct keying {
    gw_key key;
    uint8_t *code;

    GW_DEVICE void operator()(const item &) const
    {
        put_key(code, key);
    }
};

} // namespace gw

#endif
