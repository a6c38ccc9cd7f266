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
    gw_row_layout rows;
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

    /* The same pieces, each with ctas_of(piece) CTAs. */
    template <class Ctas> piece_table by_piece(Ctas ctas_of) const
    {
        piece_table table = *this;
        for (int i = 0; i < count; i++) {
            const size_t end = table.first_cta[i] + ctas_of(pieces[i]);
            table.first_cta[i + 1] = unsigned(GW_MIN(end, size_t{UINT32_MAX}));
        }
        return table;
    }

    /* The same pieces, where one of n values has ctas_of(n) CTAs. */
    template <class Ctas> piece_table shared_out(Ctas ctas_of) const
    {
        return by_piece([&](const piece &p) { return ctas_of(p.count); });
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
                                           gw_codec_key_bytes(codec) + p.code_offset, p.codec.rows};
        error = use(table.shared_out(ctas_of));
    }
    return error;
}

/* The row and the column of a value, from which those of the next TILE take no long division. */
struct position {
    size_t row, column, columns;

    static GW_DEVICE position of(gw_row_layout rows, size_t index)
    {
        const size_t row = rows.columns > 0 ? (rows.first_column + index) / rows.columns : 0;
        return {row, rows.first_column + index - row * rows.columns, rows.columns};
    }

    GW_DEVICE position after(unsigned values) const
    {
        position next = *this;
        const unsigned rows = columns > TILE ? column + values >= columns
                                             : (unsigned(column) + values) / unsigned(columns);
        next.row += rows;
        next.column += values - rows * columns;
        return next;
    }
};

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
