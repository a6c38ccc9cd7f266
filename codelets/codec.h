/* A codec, as the algorithms see it: a size, an encoder and a decoder. */
#ifndef GW_CODELETS_CODEC_H
#define GW_CODELETS_CODEC_H

#include "base/options.h"
#include "codelets/isa.h"

typedef struct gw_codec {
    gw_codec_id id;
    gw_quantizer quantizer;

    /* For values that start at `position` of several tensors laid side by side: where those
     * tensors end, from the first of them on. No block spans two. NULL for one tensor. */
    const size_t *ends;
    size_t position;
} gw_codec;

/* `options` must name a codec other than none, and `type` be arithmetic. */
gw_codec gw_codec_make(const gw_options *options, gw_dtype type);

/* The codec for the values from `position` on, which is a block boundary, of such tensors. */
gw_codec gw_codec_at(gw_codec codec, const size_t *ends, size_t tensors, size_t position);

static inline gw_dtype gw_codec_type(const gw_codec *codec)
{
    return codec->quantizer.type;
}

size_t gw_codec_bytes(const gw_codec *codec, size_t count);

/* Codes in + residual, and leaves what was lost in `residual`, which may be NULL. */
void gw_codec_encode(const gw_codec *codec, size_t count, const void *in, void *residual,
                     void *code);
void gw_codec_decode(const gw_codec *codec, size_t count, const void *code, const gw_sink *sink);

/* Whether `code` decodes to finite values only. Far cheaper than decoding it. */
bool gw_codec_is_finite(const gw_codec *codec, size_t count, const void *code);

#endif
