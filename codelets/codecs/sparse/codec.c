/* Top-k and random-k as codecs. Each selects among all the values of a tensor in a message. */
#include "codelets/codecs/codec.h"

static gw_sparsifier sparsifier_of(const gw_codec *codec, gw_key key)
{
    return (gw_sparsifier){.type = codec->type,
                           .ratio = codec->ratio,
                           .seed = codec->seed,
                           .step = key.step,
                           .stream = key.stream,
                           .least = codec->least_kept};
}

static bool is_finite(const gw_codec *codec, size_t count, const void *code)
{
    const gw_sparsifier s = sparsifier_of(codec, (gw_key){0});
    return gw_codec_kernels(codec)->sparse_is_finite(&s, count, code);
}

static size_t topk_bytes(const gw_codec *codec, size_t count)
{
    const gw_sparsifier s = sparsifier_of(codec, (gw_key){0});
    return gw_topk_bytes(&s, count);
}

static int topk_encode(const gw_codec *codec, gw_key key, size_t count, const void *in,
                       void *residual, void *code)
{
    const gw_sparsifier s = sparsifier_of(codec, key);

    gw_codec_kernels(codec)->topk_encode(&s, count, in, residual, code);
    return 0;
}

static int topk_decode(const gw_codec *codec, gw_key key, size_t count, const void *code,
                       const gw_sink *sink)
{
    const gw_sparsifier s = sparsifier_of(codec, key);
    return gw_codec_kernels(codec)->topk_decode(&s, count, code, sink) ? 0 : GW_ERR_FORMAT;
}

const gw_codec_class gw_topk_class = {.scheme = GW_GATHERED,
                                      .feedback = true,
                                      .fallible = true,
                                      .grain = 1,
                                      .bytes = topk_bytes,
                                      .encode = topk_encode,
                                      .decode = topk_decode,
                                      .is_finite = is_finite};

static size_t randk_bytes(const gw_codec *codec, size_t count)
{
    const gw_sparsifier s = sparsifier_of(codec, (gw_key){0});
    return gw_randk_bytes(&s, count);
}

static int randk_encode(const gw_codec *codec, gw_key key, size_t count, const void *in,
                        void *residual, void *code)
{
    gw_sparsifier s = sparsifier_of(codec, key);

    s.unbiased = gw_randk_scales(codec, residual);
    gw_codec_kernels(codec)->randk_encode(&s, count, in, residual, code);
    return 0;
}

static int randk_decode(const gw_codec *codec, gw_key key, size_t count, const void *code,
                        const gw_sink *sink)
{
    const gw_sparsifier s = sparsifier_of(codec, key);

    gw_codec_kernels(codec)->randk_decode(&s, count, code, sink);
    return 0;
}

const gw_codec_class gw_randk_class = {.scheme = GW_MERGED,
                                       .feedback = true,
                                       .unbiased = true,
                                       .random = true,
                                       .keyed = true,
                                       .grain = 1,
                                       .bytes = randk_bytes,
                                       .encode = randk_encode,
                                       .decode = randk_decode,
                                       .is_finite = is_finite};
