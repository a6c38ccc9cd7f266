#include "codelets/codec.h"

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

static const gw_kernels *kernels_of(const gw_codec *codec)
{
    return gw_isa_kernels(gw_isa_fastest(), gw_codec_type(codec));
}

size_t gw_codec_bytes(const gw_codec *codec, size_t count)
{
    return gw_quantized_bytes(&codec->quantizer, count);
}

void gw_codec_encode(const gw_codec *codec, size_t count, const void *in, void *residual,
                     void *code)
{
    kernels_of(codec)->quantize(&codec->quantizer, count, in, residual, code);
}

void gw_codec_decode(const gw_codec *codec, size_t count, const void *code, const gw_sink *sink)
{
    kernels_of(codec)->unquantize(&codec->quantizer, count, code, sink);
}
