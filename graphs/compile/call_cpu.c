/* The built-in work, done on the calling thread. */
#include "codelets/reduce/half.h"
#include "codelets/reduce/values.h"
#include "graphs/compile/call.h"

#include <string.h>

static gw_floats floats_of(const gw_view *view)
{
    return (gw_floats){view->type, view->data};
}

static const gw_kernels *kernels_of(const gw_view *view)
{
    return gw_isa_kernels(gw_isa_fastest(), view->type);
}

static void copy(void *lane, void *dst, const void *src, size_t bytes)
{
    (void)lane;
    memcpy(dst, src, bytes);
}

static void convert(void *lane, const gw_view *dst, const gw_view *src)
{
    (void)lane;
    gw_half_convert(dst->count, floats_of(dst), floats_of(src));
}

static void reduce(void *lane, gw_op op, const gw_view *v, double divisor)
{
    (void)lane;
    if (v[0].type == GW_F64 || (v[0].type == GW_F32 && v[1].type == GW_F32 && v[2].type == GW_F32))
        kernels_of(v)->reduce(op, v[0].count, v[1].data, v[2].data, divisor, v[0].data);
    else
        gw_half_reduce(op, v[0].count, floats_of(&v[1]), floats_of(&v[2]), divisor, floats_of(v));
}

static void divide(void *lane, const gw_view *values, double divisor)
{
    (void)lane;
    kernels_of(values)->divide(values->count, divisor, values->data);
}

static void momentum(void *lane, const gw_view *dst, const void *src, void *velocity, double factor)
{
    (void)lane;
    gw_values_momentum(dst->type, dst->count, dst->data, velocity, src, factor);
}

static int encode(void *lane, const gw_codec *codec, gw_key key, size_t count, const void *in,
                  void *residual, void *code)
{
    (void)lane;
    return gw_codec_encode(codec, key, count, in, residual, code);
}

static int decode(void *lane, const gw_codec *codec, size_t count, const void *code,
                  const gw_sink *sink)
{
    (void)lane;
    return gw_codec_decode(codec, count, code, sink);
}

static void merge(void *lane, const gw_codec *codec, size_t bytes, const void *a, const void *b,
                  double divisor, void *out)
{
    (void)lane;
    gw_codec_merge(codec, bytes, a, b, divisor, out);
}

static void audit(void *lane, const gw_codec *codec, const gw_view *v, const void *residual)
{
    gw_squares *squares = memset(v[0].data, 0, v[0].count * sizeof(double));

    (void)lane;
    for (gw_piece p = {0}; gw_codec_next_piece(codec, v[1].count, &p);)
        squares[p.index - 1] =
            gw_values_squares(codec->type, p.count, (const char *)v[1].data + p.offset,
                              (const char *)v[2].data + p.offset,
                              residual != NULL ? (const char *)residual + p.offset : NULL);
}

const gw_backend gw_cpu_backend = {copy,   convert, reduce, divide, momentum,
                                   encode, decode,  merge,  audit};
