#include "codelets/codec.h"

#include "base/dtype.h"
#include "codelets/values.h"

gw_codec gw_codec_make(const gw_options *options, gw_dtype type)
{
    const gw_quantizer quantizer = {
        .type = type,
        .bits = 1 << (options->codec - GW_CODEC_1BIT),
        .block = options->block,
        .mean_threshold = options->threshold == GW_THRESHOLD_MEAN,
        .range = gw_options_range(options),
    };
    return (gw_codec){options->codec, quantizer};
}

gw_codec gw_codec_at(gw_codec codec, const size_t *ends, size_t tensors, size_t position)
{
    codec.ends = ends + gw_count_up_to(ends, tensors, position);
    codec.position = position;
    return codec;
}

/* The values of one tensor among those being coded. */
typedef struct piece {
    size_t index;
    size_t first, count; /* in values */
    size_t offset;       /* in the bytes of the values */
    size_t code_offset;
} piece;

/* Moves a piece, zeroed at first, on to the next. After the last, it lies at the end. */
static bool next_piece(const gw_codec *codec, size_t count, piece *p)
{
    p->first += p->count;
    p->offset = p->first * gw_dtype_size(gw_codec_type(codec));
    p->code_offset += gw_quantized_bytes(&codec->quantizer, p->count);
    if (p->first == count)
        return false;
    const size_t end = codec->ends != NULL ? codec->ends[p->index++] - codec->position : count;
    p->count = GW_MIN(end, count) - p->first;
    return true;
}

static const gw_kernels *kernels_of(const gw_codec *codec)
{
    return gw_isa_kernels(gw_isa_fastest(), gw_codec_type(codec));
}

size_t gw_codec_bytes(const gw_codec *codec, size_t count)
{
    piece p = {0};
    while (next_piece(codec, count, &p))
        ;
    return p.code_offset;
}

void gw_codec_encode(const gw_codec *codec, size_t count, const void *in, void *residual,
                     void *code)
{
    const gw_kernels *kernels = kernels_of(codec);

    for (piece p = {0}; next_piece(codec, count, &p);)
        kernels->quantize(&codec->quantizer, p.count, (const char *)in + p.offset,
                          residual != NULL ? (char *)residual + p.offset : NULL,
                          (char *)code + p.code_offset);
}

void gw_codec_decode(const gw_codec *codec, size_t count, const void *code, const gw_sink *sink)
{
    const gw_kernels *kernels = kernels_of(codec);

    for (piece p = {0}; next_piece(codec, count, &p);) {
        gw_sink rest = *sink;
        rest.out = (char *)sink->out + p.offset;
        rest.base = sink->base != NULL ? (const char *)sink->base + p.offset : NULL;
        kernels->unquantize(&codec->quantizer, p.count, (const char *)code + p.code_offset, &rest);
    }
}

bool gw_codec_is_finite(const gw_codec *codec, size_t count, const void *code)
{
    const gw_quantizer *q = &codec->quantizer;
    const size_t stride = gw_block_bytes(q, q->block);
    bool finite = true;

    /* A block is finite exactly when its first bound is. */
    for (piece p = {0}; next_piece(codec, count, &p);) {
        const char *block = (const char *)code + p.code_offset;
        for (size_t i = 0; i < p.count; i += q->block, block += stride)
            finite &= gw_values_finite(q->type, 1, block);
    }
    return finite;
}
