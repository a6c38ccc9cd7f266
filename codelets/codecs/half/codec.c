/* fp16 and bf16 as codecs. */
#include "codelets/codecs/codec.h"
#include "base/dtype.h"
#include "codelets/reduce/half.h"

static gw_dtype wire_of(const gw_codec *codec)
{
    return codec->id == GW_CODEC_FP16 ? GW_F16 : GW_BF16;
}

static const gw_half_group_kernels *kernels_of(const gw_codec *codec)
{
    const gw_half_kernels *kernels = gw_half_kernels_of(codec->isa);
    return codec->type == GW_F32 ? &kernels->f32 : &kernels->f64;
}

static size_t bytes(const gw_codec *codec, size_t count)
{
    const bool is_scaled = gw_half_is_scaled(wire_of(codec), codec->type);
    return (count + (is_scaled ? gw_divide_up(count, GW_HALF_GROUP) : 0)) * sizeof(uint16_t);
}

static int encode(const gw_codec *codec, gw_key key, size_t count, const void *in, void *residual,
                  void *code)
{
    const gw_half_group_kernels *kernels = kernels_of(codec);

    (void)key;
    for (size_t first = 0; first < count; first += GW_HALF_GROUP) {
        const size_t offset = first * gw_dtype_size(codec->type);
        kernels->encode(wire_of(codec), GW_MIN(count - first, (size_t)GW_HALF_GROUP),
                        (const char *)in + offset,
                        residual != NULL ? (char *)residual + offset : NULL,
                        (uint16_t *)code + bytes(codec, first) / sizeof(uint16_t));
    }
    return 0;
}

/* Decodes `code` into the sink, with the decoding of `base` for its base unless that is NULL. */
static void decode_onto(const gw_codec *codec, size_t count, const uint16_t *base,
                        const uint16_t *code, const gw_sink *sink)
{
    const gw_half_group_kernels *kernels = kernels_of(codec);
    union {
        float f32[GW_HALF_GROUP];
        double f64[GW_HALF_GROUP];
    } rooms[2] __attribute__((aligned(64)));

    for (size_t first = 0; first < count; first += GW_HALF_GROUP) {
        const size_t n = GW_MIN(count - first, (size_t)GW_HALF_GROUP);
        const size_t at = bytes(codec, first) / sizeof(uint16_t);
        gw_sink rest = gw_codec_sink_from(codec, sink, first);

        if (base != NULL) {
            kernels->decode(wire_of(codec), n, base + at, &rooms[0]);
            rest.base = &rooms[0];
        }
        const bool is_direct = rest.base == NULL && !rest.stream;
        kernels->decode(wire_of(codec), n, code + at, is_direct ? rest.out : &rooms[1]);
        if (!is_direct)
            gw_codec_kernels(codec)->pour(n, &rooms[1], &rest);
    }
    if (sink->stream)
        gw_codec_kernels(codec)->end_stream();
}

static int decode(const gw_codec *codec, gw_key key, size_t count, const void *code,
                  const gw_sink *sink)
{
    (void)key;
    decode_onto(codec, count, NULL, code, sink);
    return 0;
}

static void decode_pair(const gw_codec *codec, const gw_key keys[2], size_t count,
                        const void *const codes[2], const gw_sink *sink)
{
    (void)keys;
    decode_onto(codec, count, codes[0], codes[1], sink);
}

const gw_codec_class gw_half_class = {.unbiased = true,
                                      .grain = GW_HALF_GROUP,
                                      .bytes = bytes,
                                      .encode = encode,
                                      .decode = decode,
                                      .decode_pair = decode_pair};
