/* The block quantizer as a codec. */
#include "codelets/codecs/codec.h"
#include "codelets/reduce/values.h"

static size_t bytes(const gw_codec *codec, size_t count)
{
    return gw_quantized_bytes(&codec->quantizer, count);
}

static int encode(const gw_codec *codec, gw_key key, size_t count, const void *in, void *residual,
                  void *code)
{
    (void)key;
    gw_codec_kernels(codec)->quantize(&codec->quantizer, count, in, residual, code);
    return 0;
}

static int decode(const gw_codec *codec, gw_key key, size_t count, const void *code,
                  const gw_sink *sink)
{
    (void)key;
    gw_codec_kernels(codec)->unquantize(&codec->quantizer, count, code, sink);
    return 0;
}

/* A block is finite exactly when its first bound is. */
static bool is_finite(const gw_codec *codec, size_t count, const void *code)
{
    const size_t stride = bytes(codec, codec->block);
    bool finite = true;

    for (size_t i = 0; i < gw_divide_up(count, codec->block); i++)
        finite &= gw_values_finite(codec->type, 1, (const char *)code + i * stride);
    return finite;
}

#define QUANTIZER \
    .feedback = true, .bytes = bytes, .encode = encode, .decode = decode, .is_finite = is_finite

const gw_codec_class gw_quantizer_class = {QUANTIZER};

/* At 2 and 4 bits, each coding adds enough to a block's energy for a long ring to compound it. */
const gw_codec_class gw_coarse_class = {QUANTIZER, .longest_arc = 7};
