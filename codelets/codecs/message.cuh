/* What the codecs' kernels share. */
#ifndef GW_CODELETS_CODECS_MESSAGE_CUH
#define GW_CODELETS_CODECS_MESSAGE_CUH

#include "codelets/cuda/op.cuh"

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

    access its_code(bool writes) const
    {
        return {code, gw_codec_bytes(codec, count), writes};
    }

    /* Records the op that codes spans of values. An element of the residual has `lost` bytes. */
    template <class real> int by(const call &op, size_t span, size_t lost = sizeof(real)) const
    {
        return record(on, op, {codec, count, span},
                      {values(in, count, sizeof(real), READ),
                       values(residual, count, lost, WRITTEN), its_code(WRITTEN)});
    }
};

struct decoding {
    const gw_cuda_queue *on;
    const gw_codec *codec;
    size_t count;
    const uint8_t *code;
    gw_sink sink;

    /* Records the op that decodes spans of values. */
    template <class real> int by(const call &op, size_t span) const
    {
        return record(on, op, {codec, count, span},
                      {values(sink.out, count, sizeof(real), WRITTEN),
                       values(sink.base, count, sizeof(real), READ),
                       {code, gw_codec_bytes(codec, count), READ}});
    }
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

/* By one CTA. A message's key is aligned only as its values are. */
GW_DEVICE void put_key(uint8_t *code, gw_key key)
{
    if (threadIdx.x == 0)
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
