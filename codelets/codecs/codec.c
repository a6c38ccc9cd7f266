/* What all codecs share: their options, and the layout of a message. */
#include "codelets/codecs/codec.h"

#include "base/dtype.h"
#include "base/hash.h"

#include <string.h>

/*
 * What random-k keeps if no ratio is given. It multiplies a weight's step by n / k, which the few
 * weights of a small tensor, such as an output layer's, cannot bear: the loss is too steep in each.
 */
static const double RANDK_RATIO = 0.1;
static const size_t RANDK_LEAST = 8192;

static bool chooses_ratio(const gw_options *options)
{
    return options->codec == GW_CODEC_RANDK && !gw_options_given(options, "ratio");
}

const gw_codec_class *gw_codec_class_of(gw_codec_id id)
{
    static const gw_codec_class *const classes[] = {
        [GW_CODEC_NONE] = &gw_raw_class,        [GW_CODEC_1BIT] = &gw_quantizer_class,
        [GW_CODEC_2BIT] = &gw_coarse_class,     [GW_CODEC_4BIT] = &gw_coarse_class,
        [GW_CODEC_8BIT] = &gw_quantizer_class,  [GW_CODEC_16BIT] = &gw_quantizer_class,
        [GW_CODEC_32BIT] = &gw_quantizer_class, [GW_CODEC_DRIVE] = &gw_drive_class,
        [GW_CODEC_TOPK] = &gw_topk_class,       [GW_CODEC_RANDK] = &gw_randk_class,
        [GW_CODEC_FP16] = &gw_half_class,       [GW_CODEC_BF16] = &gw_half_class,
    };
    return id < GW_CODEC_REGISTERED ? classes[id] : gw_registered_class(id);
}

size_t gw_codec_grain(const gw_options *options)
{
    const size_t grain = gw_codec_class_of(options->codec)->grain;
    return grain > 0 ? grain : options->block;
}

gw_scheme gw_codec_scheme(const gw_options *options)
{
    return gw_codec_class_of(options->codec)->scheme;
}

bool gw_codec_keeps_residuals(const gw_options *options)
{
    if (options->codec == GW_CODEC_NONE || options->feedback == GW_FEEDBACK_OFF)
        return false;
    return options->feedback == GW_FEEDBACK_ON || gw_codec_class_of(options->codec)->feedback;
}

bool gw_codec_keeps_errors(const gw_options *options)
{
    return gw_codec_class_of(options->codec)->keeps_errors && options->feedback != GW_FEEDBACK_OFF;
}

gw_status gw_codec_check(const gw_options *options, gw_dtype type)
{
    const gw_codec codec = gw_codec_make(options, type);

    if (options->codec != GW_CODEC_NONE && gw_dtype_is_integer(type))
        return gw_fail(GW_ERR_OPTION, "type %s cannot use codec=%s: integers travel exactly",
                       gw_dtype_name(type), gw_options_choice("codec", (int)options->codec));
    if (options->feedback == GW_FEEDBACK_ON && codec.kind->keeps_errors)
        return gw_fail(GW_ERR_OPTION, "codec=%s keeps no residual, so it cannot take feedback=on",
                       gw_options_choice("codec", (int)options->codec));
    return codec.kind->check != NULL ? codec.kind->check(&codec) : GW_OK;
}

void gw_codec_describe(const gw_options *options, gw_text *text)
{
    const gw_codec_class *kind = gw_codec_class_of(options->codec);

    if (options->codec == GW_CODEC_RANDK)
        gw_text_add(text, "randk's ratio=%s\n",
                    chooses_ratio(options) ? "its default" : "as given");
    if (options->codec >= GW_CODEC_REGISTERED)
        gw_text_add(text, "the codec's version=%u\nthe codec's flags=%s%s\n", kind->version,
                    kind->feedback ? "feedback" : "no feedback",
                    kind->scheme == GW_GATHERED ? ", gathered" : "");
}

gw_codec gw_codec_make(const gw_options *options, gw_dtype type)
{
    gw_codec codec = {.kind = gw_codec_class_of(options->codec),
                      .id = options->codec,
                      .type = gw_dtype_working(type),
                      .isa = gw_isa_fastest(),
                      .block = gw_codec_grain(options),
                      .bits = (int)options->bits,
                      .ratio = options->ratio,
                      .seed = options->seed,
                      .warmup = options->warmup,
                      .feedback = options->feedback,
                      .rows.columns = gw_options_columns(options)};

    if (chooses_ratio(options)) {
        codec.ratio = RANDK_RATIO;
        codec.least_kept = RANDK_LEAST;
    }
    if (codec.id >= GW_CODEC_1BIT && codec.id <= GW_CODEC_32BIT)
        codec.quantizer = (gw_quantizer){.type = codec.type,
                                         .bits = 1 << (codec.id - GW_CODEC_1BIT),
                                         .block = codec.block,
                                         .mean_threshold = options->threshold == GW_THRESHOLD_MEAN,
                                         .range = gw_options_range(options)};
    return codec;
}

gw_codec gw_codec_at(gw_codec codec, const size_t *ends, const size_t *columns, size_t tensors,
                     size_t position)
{
    if (ends != NULL) {
        const size_t before = gw_count_up_to(ends, tensors, position);
        codec.ends = ends + before;
        codec.columns_of = columns + before;
    } else if (codec.rows.columns > 0) {
        codec.rows.first_column = position % codec.rows.columns;
    }
    codec.position = position;
    return codec;
}

gw_codec gw_codec_in_step(gw_codec codec, uint64_t step)
{
    if (step < codec.warmup)
        codec.kind = &gw_raw_class;
    return codec;
}

/* Messages */

bool gw_codec_next_piece(const gw_codec *codec, size_t count, gw_piece *p)
{
    p->first += p->count;
    p->offset = p->first * gw_dtype_size(codec->type);
    p->code_offset += p->code_bytes;
    p->count = p->code_bytes = 0;
    if (p->first == count)
        return false;

    size_t left = 0; /* of its tensor */
    for (; left == 0; p->index++)
        left = (codec->ends != NULL ? codec->ends[p->index] - codec->position : count) - p->first;
    p->count = GW_MIN(left, count - p->first);
    p->codec = *codec;
    if (codec->ends != NULL) {
        const size_t columns = codec->columns_of[p->index - 1];
        p->codec.ends = NULL;
        p->codec.rows =
            (gw_row_layout){columns, columns > 0 ? gw_round_up(left, columns) - left : 0};
    }
    p->code_bytes = codec->kind->bytes(&p->codec, p->count);
    return true;
}

size_t gw_codec_bytes(const gw_codec *codec, size_t count)
{
    gw_piece p = {0};
    while (gw_codec_next_piece(codec, count, &p))
        ;
    return gw_codec_key_bytes(codec) + p.code_offset;
}

gw_key gw_codec_key(const gw_codec *codec, gw_occasion occasion)
{
    /* Codes that are added as they are must have drawn alike. */
    const bool shared = codec->kind->scheme == GW_MERGED;
    const uint64_t words[] = {occasion.position, shared ? 0 : occasion.sender,
                              shared ? 0 : occasion.stage};
    return (gw_key){occasion.step, gw_hash(0, words, sizeof words)};
}

int gw_codec_encode(const gw_codec *codec, gw_key key, size_t count, const void *in, void *residual,
                    void *code)
{
    char *body = (char *)code + gw_codec_key_bytes(codec);
    int result = 0;

    if (codec->kind->keyed)
        memcpy(code, &key, sizeof key);
    for (gw_piece p = {0}; result == 0 && gw_codec_next_piece(codec, count, &p);) {
        const size_t skipped = codec->kind->keeps_errors ? p.first : p.offset;
        result = codec->kind->encode(
            &p.codec, gw_piece_key(&p, key), p.count, (const char *)in + p.offset,
            residual != NULL ? (char *)residual + skipped : NULL, body + p.code_offset);
    }
    return result;
}

static gw_key key_of(const gw_codec *codec, const void *code)
{
    gw_key key = {0};

    if (codec->kind->keyed)
        memcpy(&key, code, sizeof key);
    return key;
}

int gw_codec_decode(const gw_codec *codec, size_t count, const void *code, const gw_sink *sink)
{
    const char *body = (const char *)code + gw_codec_key_bytes(codec);
    const gw_key key = key_of(codec, code);
    int result = 0;

    for (gw_piece p = {0}; result == 0 && gw_codec_next_piece(codec, count, &p);) {
        const gw_sink rest = gw_codec_sink_from(codec, sink, p.first);
        result = codec->kind->decode(&p.codec, gw_piece_key(&p, key), p.count, body + p.code_offset,
                                     &rest);
    }
    return result;
}

int gw_codec_decode_pair(const gw_codec *codec, size_t count, const void *const codes[2],
                         const gw_sink *sink)
{
    if (codec->kind->decode_pair == NULL) {
        const gw_sink sum = {sink->out, sink->out, sink->divisor};
        const int result = gw_codec_decode(codec, count, codes[0], &(gw_sink){.out = sink->out});
        return result != 0 ? result : gw_codec_decode(codec, count, codes[1], &sum);
    }
    for (gw_piece p = {0}; gw_codec_next_piece(codec, count, &p);) {
        const size_t at = gw_codec_key_bytes(codec) + p.code_offset;
        const gw_key keys[] = {gw_piece_key(&p, key_of(codec, codes[0])),
                               gw_piece_key(&p, key_of(codec, codes[1]))};
        const void *const parts[] = {(const char *)codes[0] + at, (const char *)codes[1] + at};
        const gw_sink rest = gw_codec_sink_from(codec, sink, p.first);

        codec->kind->decode_pair(&p.codec, keys, p.count, parts, &rest);
    }
    return 0;
}

bool gw_codec_is_finite(const gw_codec *codec, size_t count, const void *code)
{
    const char *body = (const char *)code + gw_codec_key_bytes(codec);
    bool finite = true;

    for (gw_piece p = {0}; finite && gw_codec_next_piece(codec, count, &p);)
        finite = codec->kind->is_finite(&p.codec, p.count, body + p.code_offset);
    return finite;
}

void gw_codec_merge(const gw_codec *codec, size_t bytes, const void *a, const void *b,
                    double divisor, void *out)
{
    const size_t head = gw_codec_key_bytes(codec);

    memmove(out, a, head);
    gw_codec_kernels(codec)->reduce(GW_OP_SUM, (bytes - head) / gw_dtype_size(codec->type),
                                    (const char *)a + head, (const char *)b + head, divisor,
                                    (char *)out + head);
}

/* Sinks */

gw_sink gw_codec_sink_from(const gw_codec *codec, const gw_sink *sink, size_t first)
{
    const size_t offset = first * gw_dtype_size(codec->type);
    gw_sink rest = *sink;

    rest.out = (char *)sink->out + offset;
    rest.base = sink->base != NULL ? (const char *)sink->base + offset : NULL;
    return rest;
}

void gw_codec_pour(const gw_codec *codec, size_t count, const void *values, const gw_sink *sink)
{
    if (sink->base != NULL)
        gw_codec_kernels(codec)->reduce(GW_OP_SUM, count, sink->base, values, sink->divisor,
                                        sink->out);
    else if (values != sink->out)
        memcpy(sink->out, values, count * gw_dtype_size(codec->type));
}
