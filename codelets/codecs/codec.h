/* A codec, as the algorithms see it. Each kind, built in or registered, fills one table. */
#ifndef GW_CODELETS_CODECS_CODEC_H
#define GW_CODELETS_CODECS_CODEC_H

#include "base/options.h"
#include "codelets/simd/isa.h"

typedef struct gw_codec gw_codec;

/* How the codes of many ranks become their sum. */
typedef enum gw_scheme {
    GW_RECODED,  /* each hop decodes and adds, and the sum is coded again */
    GW_GATHERED, /* every rank gets every code, and adds them in rank order */
    GW_MERGED    /* a code is an array of values, and codes add up as they are */
} gw_scheme;

/* With the seed, what a coding's random numbers are drawn from. */
typedef struct gw_key {
    uint64_t step;
    uint64_t stream; /* tells the codings of one step apart */
} gw_key;

/* The functions code values of one tensor, at least one, in f32 or f64. Coding returns 0 if OK. */
typedef struct gw_codec_class {
    gw_scheme scheme;
    bool feedback;     /* it keeps residuals unless told not to */
    bool keeps_errors; /* in place of a residual, `encode` takes a byte of error a value */
    bool unbiased;     /* without residuals, it is right on average or but for rounding */
    bool random;       /* `encode` draws from the key */
    bool keyed;        /* `decode` needs the key, so a message starts with it */
    bool fallible;     /* `encode` or `decode` can fail */
    size_t grain;      /* values that are coded together; 0 for the option `block` */
    int longest_arc;   /* hops of a ring, if recoding at more makes its errors grow; else 0 */
    uint32_t version;  /* of a registered codec; ranks compare it */

    /* Fails for options that it cannot take. May be NULL. */
    gw_status (*check)(const gw_codec *codec);
    size_t (*bytes)(const gw_codec *codec, size_t count);
    /* Codes in + residual, and leaves what was lost in `residual`, which may be NULL. */
    int (*encode)(const gw_codec *codec, gw_key key, size_t count, const void *in, void *residual,
                  void *code);
    /* Writes only the sink's `count` values, whatever `code` holds. */
    int (*decode)(const gw_codec *codec, gw_key key, size_t count, const void *code,
                  const gw_sink *sink);
    /* Decodes the second code with the first one's decoding for a base, in one pass. May be NULL.
     */
    void (*decode_pair)(const gw_codec *codec, const gw_key keys[2], size_t count,
                        const void *const codes[2], const gw_sink *sink);
    /* Whether `code` decodes to finite values only. NULL if only decoding tells. */
    bool (*is_finite)(const gw_codec *codec, size_t count, const void *code);
} gw_codec_class;

extern const gw_codec_class gw_raw_class, gw_quantizer_class, gw_coarse_class, gw_half_class,
    gw_drive_class, gw_topk_class, gw_randk_class;

const gw_codec_class *gw_codec_class_of(gw_codec_id id);
const gw_codec_class *gw_registered_class(gw_codec_id id);

struct gw_codec {
    const gw_codec_class *kind;
    gw_codec_id id;
    gw_dtype type; /* GW_F32 or GW_F64 */
    const gw_isa *isa;
    size_t block; /* values that are coded together */
    int bits;     /* of `drive` */
    double ratio;
    size_t least_kept; /* by a sparsifier, of each tensor in a message */
    uint64_t seed, warmup;
    gw_feedback feedback;
    gw_quantizer quantizer;

    /* For values that start at `position` of several tensors laid side by side: where those
     * tensors end, from the first of them on. No block spans two. NULL for one tensor. */
    const size_t *ends;
    const size_t *columns_of; /* each of those */
    size_t position;
    gw_row_layout rows; /* without `ends` */
};

/* Which coding of a run this is. Its random numbers depend on this and the seed alone. */
typedef struct gw_occasion {
    uint64_t step;
    uint64_t position;
    int sender;
    int stage; /* 0 for a partial sum, 1 for a total */
} gw_occasion;

/* The questions that need only the options. They take codec=none too. */
size_t gw_codec_grain(const gw_options *options);
gw_scheme gw_codec_scheme(const gw_options *options);
bool gw_codec_keeps_residuals(const gw_options *options);
bool gw_codec_keeps_errors(const gw_options *options);
gw_status gw_codec_check(const gw_options *options, gw_dtype type);

/* Adds "key=value" lines for what ranks must agree on beside the options' values. */
void gw_codec_describe(const gw_options *options, gw_text *text);

/* Needs a codec other than none, and an arithmetic type. Halves are coded as f32. */
gw_codec gw_codec_make(const gw_options *options, gw_dtype type);

/* The codec for the values from `position` on, which is a block boundary. `ends` may be NULL. */
gw_codec gw_codec_at(gw_codec codec, const size_t *ends, const size_t *columns, size_t tensors,
                     size_t position);

/* The codec that serves in `step`: during the warm-up, one that passes values unchanged. */
gw_codec gw_codec_in_step(gw_codec codec, uint64_t step);

/* The bytes of a message: its key if it has one, and then the code of each tensor's values. */
size_t gw_codec_bytes(const gw_codec *codec, size_t count);

static inline size_t gw_codec_key_bytes(const gw_codec *codec)
{
    return codec->kind->keyed ? sizeof(gw_key) : 0;
}

gw_key gw_codec_key(const gw_codec *codec, gw_occasion occasion);

/* The values of one tensor among those of a message. */
typedef struct gw_piece {
    size_t index;        /* of its tensor among the message's, from 1 */
    size_t first, count; /* in values */
    size_t offset;       /* in the bytes of the values */
    size_t code_offset;  /* from the end of the key */
    size_t code_bytes;
    gw_codec codec; /* for it alone */
} gw_piece;

/* Moves a piece, zeroed at first, on to the next, which is never empty. */
bool gw_codec_next_piece(const gw_codec *codec, size_t count, gw_piece *piece);

static inline gw_key gw_piece_key(const gw_piece *piece, gw_key of_message)
{
    return (gw_key){of_message.step, of_message.stream + piece->first};
}

/* The class's functions for a whole message, which is aligned as its values are. */
int gw_codec_encode(const gw_codec *codec, gw_key key, size_t count, const void *in, void *residual,
                    void *code);
int gw_codec_decode(const gw_codec *codec, size_t count, const void *code, const gw_sink *sink);
int gw_codec_decode_pair(const gw_codec *codec, size_t count, const void *const codes[2],
                         const gw_sink *sink);
bool gw_codec_is_finite(const gw_codec *codec, size_t count, const void *code);

/* out = the code of (a + b) / divisor, for GW_MERGED codes of so many bytes. May be in place. */
void gw_codec_merge(const gw_codec *codec, size_t bytes, const void *a, const void *b,
                    double divisor, void *out);

/* For the classes */

static inline const gw_kernels *gw_codec_kernels(const gw_codec *codec)
{
    return gw_isa_kernels(codec->isa, codec->type);
}

/* Random-k scales its inputs, except with feedback=on, where each waits whole for its turn. */
static inline bool gw_randk_scales(const gw_codec *codec, const void *residual)
{
    return residual == NULL || codec->feedback != GW_FEEDBACK_ON;
}

/* The sink for the values from `first` on. */
gw_sink gw_codec_sink_from(const gw_codec *codec, const gw_sink *sink, size_t first);

/* Puts decoded values into a sink. They may be its `out` if it has no base. */
void gw_codec_pour(const gw_codec *codec, size_t count, const void *values, const gw_sink *sink);

#endif
