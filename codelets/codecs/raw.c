/* The codec of a warm-up step. It loses nothing, and leaves a residual for the real codec. */
#include "base/dtype.h"
#include "codelets/codecs/codec.h"

#include <string.h>

static size_t bytes(const gw_codec *codec, size_t count)
{
    return count * gw_dtype_size(codec->type);
}

static int encode(const gw_codec *codec, gw_key key, size_t count, const void *in, void *residual,
                  void *code)
{
    (void)key;
    (void)residual;
    memcpy(code, in, bytes(codec, count));
    return 0;
}

static int decode(const gw_codec *codec, gw_key key, size_t count, const void *code,
                  const gw_sink *sink)
{
    (void)key;
    gw_codec_pour(codec, count, code, sink);
    return 0;
}

const gw_codec_class gw_raw_class = {
    .grain = 1, .bytes = bytes, .encode = encode, .decode = decode};
