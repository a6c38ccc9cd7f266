/*
 * How a kernel covers a message. The pieces of its tensors go into a table, which the kernel takes
 * as a parameter, and each piece gets whole CTAs, so that finding one's piece is a uniform search.
 */
#ifndef GW_CODELETS_CODECS_MESSAGE_CUH
#define GW_CODELETS_CODECS_MESSAGE_CUH

#include "codelets/cuda/warp.cuh"

namespace gw
{

struct encoding {
    const gw_cuda_queue *on;
    const gw_codec *codec;
    gw_key key;
    size_t count;
    const void *in;
    void *residual;
    uint8_t *code;
};

struct decoding {
    const gw_cuda_queue *on;
    const gw_codec *codec;
    size_t count;
    const uint8_t *code;
    gw_sink sink;
};

struct coder {
    int (*encode)(const encoding &job);
    int (*decode)(const decoding &job);
};

/* One kind of codec's launchers. `workspace` may be null. */
struct coders {
    coder f32, f64;
    size_t (*workspace)(const gw_codec *codec, size_t count);
};

extern const coders quantizer_coders, drive_coders, half_coders, topk_coders, randk_coders;

struct piece {
    size_t first, count; /* in values */
    size_t code_offset;  /* from the start of the message */
};

/* A CTA's part in a launch. */
struct cta_work : piece {
    int slot;           /* of its piece in the table */
    unsigned cta, ctas; /* of that piece */
};

struct piece_table {
    static constexpr int CAPACITY = 64;

    int count;
    unsigned first_cta[CAPACITY + 1];
    piece pieces[CAPACITY];

    __host__ __device__ unsigned ctas() const
    {
        return first_cta[count];
    }

    GW_DEVICE cta_work mine() const
    {
        const int i = part_of_cta(first_cta, count);
        return {pieces[i], i, blockIdx.x - first_cta[i], first_cta[i + 1] - first_cta[i]};
    }

    /* The same pieces, where one of n values has ctas_of(n) CTAs. */
    template <class Ctas> piece_table shared_out(Ctas ctas_of) const
    {
        piece_table table = *this;
        for (int i = 0; i < count; i++) {
            const size_t end = table.first_cta[i] + ctas_of(pieces[i].count);
            table.first_cta[i + 1] = unsigned(GW_MIN(end, size_t{UINT32_MAX}));
        }
        return table;
    }
};

#define GW_TABLE const __grid_constant__ gw::piece_table

/* Calls use(table) for the message's pieces, a table at a time, until one gives an error. */
template <class Ctas, class Use>
int for_tables(const gw_codec *codec, size_t count, Ctas ctas_of, Use use)
{
    gw_piece p = {};
    int error = cudaSuccess;

    for (bool more = gw_codec_next_piece(codec, count, &p); more && error == cudaSuccess;) {
        piece_table table = {};
        for (; more && table.count < table.CAPACITY; more = gw_codec_next_piece(codec, count, &p))
            table.pieces[table.count++] = {p.first, p.count,
                                           gw_codec_key_bytes(codec) + p.code_offset};
        error = use(table.shared_out(ctas_of));
    }
    return error;
}

/* A message's key, which is aligned only as its values are. */
GW_DEVICE void put_key(uint8_t *code, gw_key key)
{
    if (blockIdx.x == 0 && threadIdx.x == 0)
        memcpy(__builtin_assume_aligned(code, 4), &key, sizeof key);
}

GW_DEVICE gw_key get_key(const uint8_t *code)
{
    gw_key key;
    memcpy(&key, __builtin_assume_aligned(code, 4), sizeof key);
    return key;
}

/* As gw_piece_key(). */
GW_DEVICE gw_key key_of(const piece &p, gw_key of_message)
{
    return {of_message.step, of_message.stream + p.first};
}

template <class Value> GW_DEVICE Value *unless_null(Value *values, size_t first)
{
    return values != nullptr ? values + first : nullptr;
}

} // namespace gw

#endif
