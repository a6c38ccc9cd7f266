/*
 * gw_codec_register(), which makes a whole codec of the caller's three functions.
 *
 * A block travels as a 32-bit mark and then the caller's code, padded to a multiple of 4 bytes.
 * The marks of idle rows follow the last.
 */
#include "base/dtype.h"
#include "base/hash.h"
#include "codelets/codecs/idle_rows.h"
#include "codelets/reduce/values.h"

#include <gradweave/codec.h>

#include <math.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

enum {
    CODED,
    NONFINITE /* the block has no code, and decodes to NaN */
};

enum {
    MOST_BYTES_A_VALUE = 64,
    MOST_BYTES_MORE = 4096,
    NAME_SIZE = 32
};

typedef struct user_codec {
    gw_codec_class kind; /* first, so that its functions find the rest */
    gw_codec_definition definition;
    char name[NAME_SIZE];
} user_codec;

static const gw_codec_definition *definition_of(const gw_codec *codec)
{
    return &((const user_codec *)codec->kind)->definition;
}

static gw_block block_of(const gw_codec *codec, size_t count, uint64_t key)
{
    return (gw_block){count, key, codec->ratio, definition_of(codec)->context};
}

/* 0 if the caller's answer is no size. */
static size_t own_bytes(const gw_codec *codec, size_t count)
{
    const gw_block block = block_of(codec, count, 0);
    const size_t bytes = definition_of(codec)->bytes(&block);
    return bytes <= MOST_BYTES_A_VALUE * count + MOST_BYTES_MORE ? bytes : 0;
}

static gw_status check(const gw_codec *codec)
{
    if (own_bytes(codec, codec->block) > 0)
        return GW_OK;
    return gw_fail(GW_ERR_OPTION, "codec=%s gives no valid size for block=%zu and ratio=%g",
                   definition_of(codec)->name, codec->block, codec->ratio);
}

static size_t block_bytes(const gw_codec *codec, size_t count)
{
    return sizeof(uint32_t) + gw_round_up(own_bytes(codec, count), sizeof(uint32_t));
}

static size_t blocks_bytes(const gw_codec *codec, size_t count)
{
    const size_t rest = count % codec->block;
    return count / codec->block * block_bytes(codec, codec->block) +
           (rest > 0 ? block_bytes(codec, rest) : 0);
}

static size_t bytes(const gw_codec *codec, size_t count)
{
    return blocks_bytes(codec, count) + gw_marks_bytes(codec->type, codec->rows, count);
}

/* Room for a block, as floats and in the codec's type. */
typedef struct room {
    void *values;
    float *floats;
    const uint8_t *marks;
    size_t first; /* the block's first value */
} room;

static room make_room(const gw_codec *codec, size_t count, const uint8_t *marks)
{
    const size_t most = GW_MIN(count, codec->block);
    double *values = malloc(most * (sizeof(double) + sizeof(float)));
    return (room){values, values != NULL ? (float *)(values + most) : NULL, marks};
}

/* Leaves the values in the room. */
static int decode_block(const gw_codec *codec, const gw_block *block, const uint32_t *code, room r)
{
    if (code[0] == NONFINITE) {
        gw_values_fill(codec->type, block->count, r.values, NAN);
        return 0;
    }
    if (code[0] != CODED || own_bytes(codec, block->count) == 0)
        return GW_ERR_FORMAT;

    float *floats = codec->type == GW_F32 ? r.values : r.floats;
    const int result = definition_of(codec)->decode(block, code + 1, floats);
    for (size_t i = 0; result == 0 && codec->type == GW_F64 && i < block->count; i++)
        ((double *)r.values)[i] = floats[i];
    gw_clear_idle_rows(codec, r.marks, r.first, block->count, r.values);
    return result;
}

/* NULL unless all are finite as floats. */
static const float *as_floats(const gw_codec *codec, size_t count, const void *values, room r)
{
    for (size_t i = 0; codec->type == GW_F64 && i < count; i++)
        r.floats[i] = (float)((const double *)values)[i];
    const float *floats = codec->type == GW_F64 ? r.floats : values;
    return gw_values_finite(GW_F32, count, floats) ? floats : NULL;
}

/* residual += in - decoded, unless that is not finite. */
static void keep_loss(const gw_codec *codec, size_t count, const void *in, void *decoded,
                      void *residual)
{
    const gw_kernels *kernels = gw_codec_kernels(codec);

    kernels->divide(count, -1, decoded);
    kernels->reduce(GW_OP_SUM, count, decoded, in, 1, decoded);
    kernels->reduce(GW_OP_SUM, count, decoded, residual, 1, decoded);
    if (gw_values_finite(codec->type, count, decoded))
        memcpy(residual, decoded, count * gw_dtype_size(codec->type));
}

static int encode_block(const gw_codec *codec, const gw_block *block, const void *in,
                        void *residual, uint32_t *code, room r)
{
    const float *floats = NULL;

    if (own_bytes(codec, block->count) == 0)
        return GW_ERR_ARGUMENT;
    if (residual != NULL) {
        gw_codec_kernels(codec)->reduce(GW_OP_SUM, block->count, in, residual, 1, r.values);
        floats = as_floats(codec, block->count, r.values, r);
    }
    /* A residual that would make the values overflow waits for another step. */
    if (floats == NULL)
        floats = as_floats(codec, block->count, in, r);
    code[0] = floats != NULL ? CODED : NONFINITE;
    if (floats == NULL)
        return 0;

    int result = definition_of(codec)->encode(block, floats, code + 1);
    if (result == 0 && residual != NULL)
        result = decode_block(codec, block, code, r);
    if (result == 0 && residual != NULL)
        keep_loss(codec, block->count, in, r.values, residual);
    return result;
}

static gw_block block_at(const gw_codec *codec, gw_key key, size_t count, size_t first)
{
    const uint64_t words[] = {key.step, key.stream, first};
    return block_of(codec, GW_MIN(count - first, codec->block),
                    gw_hash(codec->seed, words, sizeof words));
}

static int encode(const gw_codec *codec, gw_key key, size_t count, const void *in, void *residual,
                  void *code)
{
    uint32_t *at = memset(code, 0, bytes(codec, count));
    uint8_t *marks = (uint8_t *)code + blocks_bytes(codec, count);
    room r = make_room(codec, count, marks);
    int result = r.values != NULL ? 0 : GW_ERR_MEMORY;

    gw_mark_idle_rows(codec, count, in, residual, marks);
    for (; result == 0 && r.first < count; r.first += codec->block) {
        const gw_block block = block_at(codec, key, count, r.first);
        const size_t offset = r.first * gw_dtype_size(codec->type);
        result = encode_block(codec, &block, (const char *)in + offset,
                              residual != NULL ? (char *)residual + offset : NULL, at, r);
        at += block_bytes(codec, block.count) / sizeof *at;
    }
    free(r.values);
    return result;
}

static int decode(const gw_codec *codec, gw_key key, size_t count, const void *code,
                  const gw_sink *sink)
{
    const uint32_t *at = code;
    room r = make_room(codec, count, (const uint8_t *)code + blocks_bytes(codec, count));
    int result = r.values != NULL ? 0 : GW_ERR_MEMORY;

    for (; result == 0 && r.first < count; r.first += codec->block) {
        const gw_block block = block_at(codec, key, count, r.first);
        const gw_sink rest = gw_codec_sink_from(codec, sink, r.first);
        result = decode_block(codec, &block, at, r);
        if (result == 0)
            gw_codec_pour(codec, block.count, r.values, &rest);
        at += block_bytes(codec, block.count) / sizeof *at;
    }
    free(r.values);
    return result;
}

/* The registry */

/* Entries are complete before the options know their names, and never change after. */
static user_codec registered[GW_MOST_CODECS - GW_CODEC_REGISTERED];
static size_t registered_count;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

const gw_codec_class *gw_registered_class(gw_codec_id id)
{
    return &registered[id - GW_CODEC_REGISTERED].kind;
}

#define LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"

static gw_status check_name(const char *name)
{
    /* Words that option strings and lists of codecs read as something else. */
    static const char *const reserved[] = {"on",  "off", "true", "false",
                                           "yes", "no",  "all",  "auto"};

    if (name == NULL)
        return gw_fail(GW_ERR_ARGUMENT, "the codec's name is NULL");
    if (strspn(name, LETTERS) == 0 || name[strspn(name, LETTERS "0123456789_-")] != '\0' ||
        strlen(name) >= NAME_SIZE)
        return gw_fail(GW_ERR_ARGUMENT,
                       "\"%.64s\" cannot name a codec; a name is a letter, then up to %d letters, "
                       "digits, _ or -",
                       name, NAME_SIZE - 2);
    bool taken = false;
    for (size_t i = 0; i < GW_LENGTH(reserved); i++)
        taken |= gw_text_same(name, reserved[i]);
    for (int id = 0; gw_options_choice("codec", id) != NULL; id++)
        taken |= gw_text_same(name, gw_options_choice("codec", id));
    return taken ? gw_fail(GW_ERR_ARGUMENT, "the name \"%s\" is taken", name) : GW_OK;
}

static gw_status check_definition(const gw_codec_definition *d)
{
    if (d == NULL)
        return gw_fail(GW_ERR_ARGUMENT, "the codec's definition is NULL");
    if (d->size != sizeof *d)
        return gw_fail(GW_ERR_ARGUMENT,
                       "a codec's size must be sizeof(gw_codec_definition), not %zu", d->size);
    GW_TRY(check_name(d->name));
    if (d->bytes == NULL || d->encode == NULL || d->decode == NULL)
        return gw_fail(GW_ERR_ARGUMENT, "codec \"%s\" lacks one of bytes, encode and decode",
                       d->name);
    if ((d->flags & ~(uint32_t)(GW_CODEC_FEEDBACK | GW_CODEC_GATHERED)) != 0)
        return gw_fail(GW_ERR_UNSUPPORTED, "codec \"%s\" has an unknown flag", d->name);
    if (registered_count == GW_LENGTH(registered))
        return gw_fail(GW_ERR_UNSUPPORTED, "no more than %zu codecs can be registered",
                       registered_count);
    return GW_OK;
}

gw_status gw_codec_register(const gw_codec_definition *definition)
{
    pthread_mutex_lock(&lock);
    const gw_status status = check_definition(definition);
    if (status == GW_OK) {
        user_codec *user = &registered[registered_count];
        user->kind = (gw_codec_class){.scheme = definition->flags & GW_CODEC_GATHERED ? GW_GATHERED
                                                                                      : GW_RECODED,
                                      .feedback = (definition->flags & GW_CODEC_FEEDBACK) != 0,
                                      .random = true,
                                      .keyed = true,
                                      .fallible = true,
                                      .version = definition->version,
                                      .check = check,
                                      .bytes = bytes,
                                      .encode = encode,
                                      .decode = decode};
        user->definition = *definition;
        user->definition.name = memcpy(user->name, definition->name, strlen(definition->name) + 1);
        gw_options_name_codec((gw_codec_id)(GW_CODEC_REGISTERED + registered_count++), user->name);
    }
    pthread_mutex_unlock(&lock);
    return status;
}
