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

static int decode(const gw_codec *codec, gw_key key, size_t count, const void *code,
                  const gw_sink *sink)
{
    const gw_half_group_kernels *kernels = kernels_of(codec);
    union {
        float f32[GW_HALF_GROUP];
        double f64[GW_HALF_GROUP];
    } room;

    (void)key;
    for (size_t first = 0; first < count; first += GW_HALF_GROUP) {
        const size_t n = GW_MIN(count - first, (size_t)GW_HALF_GROUP);
        const gw_sink rest = gw_codec_sink_from(codec, sink, first);
        void *values = rest.base != NULL ? &room : rest.out;
        kernels->decode(wire_of(codec), n,
                        (const uint16_t *)code + bytes(codec, first) / sizeof(uint16_t), values);
        gw_codec_pour(codec, n, values, &rest);
    }
    return 0;
}

const gw_codec_class gw_half_class = {
    .unbiased = true, .grain = GW_HALF_GROUP, .bytes = bytes, .encode = encode, .decode = decode};
