/* The block quantizer as a codec. */
#include "base/dtype.h"
#include "codelets/codecs/idle_rows.h"

#include <string.h>

enum {
    SLAB = 1024 /* values of a block with idle rows that are decoded at a time */
};

/* The blocks, which the marks of idle rows follow. */
static size_t blocks_bytes(const gw_codec *codec, size_t count)
{
    return gw_quantized_bytes(&codec->quantizer, count);
}

static size_t bytes(const gw_codec *codec, size_t count)
{
    return blocks_bytes(codec, count) + gw_marks_bytes(codec->type, codec->rows, count);
}

static int encode(const gw_codec *codec, gw_key key, size_t count, const void *in, void *residual,
                  void *code)
{
    uint8_t *marks = (uint8_t *)code + blocks_bytes(codec, count);

    (void)key;
    gw_mark_idle_rows(codec, count, in, residual, marks);
    gw_codec_kernels(codec)->quantize(&codec->quantizer, count, in, residual, code);
    if (residual != NULL)
        gw_clear_idle_rows(codec, marks, 0, count, residual);
    return 0;
}

/* Decodes a block of `count` values from `first`. The sink may be its own base, so not in place. */
static void decode_with_idle_rows(const gw_codec *codec, size_t first, size_t count,
                                  const uint8_t *block, const uint8_t *marks, const gw_sink *sink)
{
    const size_t header = 2 * gw_dtype_size(codec->type);
    const size_t bits = (size_t)codec->quantizer.bits;
    double part[2 + SLAB / 2], values[SLAB]; /* a part of a block is a block, with its header */

    memcpy(part, block, header);
    for (size_t done = 0; done < count; done += SLAB) {
        const size_t n = GW_MIN(count - done, (size_t)SLAB);
        const gw_sink rest = gw_codec_sink_from(codec, sink, first + done);

        memcpy((char *)part + header, block + header + done * bits / 8,
               blocks_bytes(codec, n) - header);
        gw_codec_kernels(codec)->unquantize(&codec->quantizer, n, part, &(gw_sink){values});
        gw_clear_idle_rows(codec, marks, first + done, n, values);
        gw_codec_pour(codec, n, values, &rest);
    }
}

static int decode(const gw_codec *codec, gw_key key, size_t count, const void *code,
                  const gw_sink *sink)
{
    const uint8_t *marks = (const uint8_t *)code + blocks_bytes(codec, count);
    const size_t at_once = gw_has_idle_rows(codec, marks, 0, count) ? codec->block : count;

    (void)key;
    for (size_t first = 0; first < count; first += at_once) {
        const size_t n = GW_MIN(count - first, at_once);
        const uint8_t *blocks = (const uint8_t *)code + blocks_bytes(codec, first);
        const gw_sink rest = gw_codec_sink_from(codec, sink, first);

        if (at_once == codec->block && gw_has_idle_rows(codec, marks, first, n))
            decode_with_idle_rows(codec, first, n, blocks, marks, sink);
        else
            gw_codec_kernels(codec)->unquantize(&codec->quantizer, n, blocks, &rest);
    }
    return 0;
}

/* A block is finite exactly when its first bound is. */
static bool is_finite(const gw_codec *codec, size_t count, const void *code)
{
    const size_t stride = blocks_bytes(codec, codec->block);
    bool finite = true;

    for (size_t i = 0; i < gw_divide_up(count, codec->block); i++)
        finite &= gw_codec_kernels(codec)->all_finite(1, (const char *)code + i * stride);
    return finite;
}

#define QUANTIZER \
    .feedback = true, .bytes = bytes, .encode = encode, .decode = decode, .is_finite = is_finite

const gw_codec_class gw_quantizer_class = {QUANTIZER};

/* At 2 and 4 bits, each coding adds enough to a block's energy for a long ring to compound it. */
const gw_codec_class gw_coarse_class = {QUANTIZER, .longest_arc = 7};
