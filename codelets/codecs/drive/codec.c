/* DRIVE as a codec. Each sender and stage has its own rotation, so their errors average out. */
#include "codelets/codecs/codec.h"
#include "base/hash.h"

static gw_drive drive_of(const gw_codec *codec, gw_key key)
{
    return (gw_drive){codec->type, codec->block, codec->bits,
                      gw_hash(codec->seed, &key, sizeof key), .rows = codec->rows};
}

static gw_status check(const gw_codec *codec)
{
    if (gw_drive_takes_block(codec->block))
        return GW_OK;
    return gw_fail(GW_ERR_OPTION,
                   "codec=drive cannot take block=%zu; it takes a power of two from %d to %d",
                   codec->block, GW_DRIVE_MIN_BLOCK, GW_DRIVE_MAX_BLOCK);
}

static size_t bytes(const gw_codec *codec, size_t count)
{
    const gw_drive drive = drive_of(codec, (gw_key){0});
    return gw_drive_bytes(&drive, count);
}

static int encode(const gw_codec *codec, gw_key key, size_t count, const void *in, void *errors,
                  void *code)
{
    const gw_drive drive = drive_of(codec, key);

    gw_codec_kernels(codec)->drive_encode(&drive, count, in, errors, code);
    return 0;
}

static int decode(const gw_codec *codec, gw_key key, size_t count, const void *code,
                  const gw_sink *sink)
{
    const gw_drive drive = drive_of(codec, key);

    gw_codec_kernels(codec)->drive_decode(&drive, count, code, sink);
    return 0;
}

static void decode_pair(const gw_codec *codec, const gw_key keys[2], size_t count,
                        const void *const codes[2], const gw_sink *sink)
{
    const gw_drive drives[] = {drive_of(codec, keys[0]), drive_of(codec, keys[1])};
    gw_codec_kernels(codec)->drive_decode_pair(drives, count, codes, sink);
}

static bool is_finite(const gw_codec *codec, size_t count, const void *code)
{
    const gw_drive drive = drive_of(codec, (gw_key){0});
    return gw_codec_kernels(codec)->drive_is_finite(&drive, count, code);
}

/* Each coding adds 57% to the energy of what it codes, and a ring compounds that. */
const gw_codec_class gw_drive_class = {.keeps_errors = true,
                                       .unbiased = true,
                                       .random = true,
                                       .keyed = true,
                                       .longest_arc = 3,
                                       .check = check,
                                       .bytes = bytes,
                                       .encode = encode,
                                       .decode = decode,
                                       .decode_pair = decode_pair,
                                       .is_finite = is_finite};
