/* Launchers that queue the CPU's kernels on the stand-in's streams. */
#include "base/dtype.h"
#include "codelets/cuda/launchers.h"
#include "tests/cuda/standin/standin.h"

#include <cuda_runtime_api.h>
#include <math.h>

typedef enum action {
    ENCODE,
    DECODE,
    MERGE,
    INSPECT_CODE,
    CONVERT,
    REDUCE,
    DIVIDE,
    FILL,
    SCALE,
    ADD,
    MOMENTUM,
    SQUARES,
    INSPECT,
    SPOIL,
    SATURATE
} action;

typedef struct work {
    action action;
    size_t count;
    gw_floats out, a, b;
    double number;
    void *more;
    gw_op op;
    gw_codec codec;
    gw_key key;
    gw_sink sink;
    int *report;
} work;

static void spoil_here(gw_floats values, size_t count)
{
    char *value = values.data;

    for (size_t i = 0; i < count; i++, value += gw_dtype_size(values.type))
        if (!gw_values_finite(values.type, 1, value))
            gw_values_fill(values.type, 1, value, NAN);
}

static void saturate_here(float *values, size_t count, float largest)
{
    for (size_t i = 0; i < count; i++)
        if (isfinite(values[i]) && fabsf(values[i]) > largest)
            values[i] = copysignf(largest, values[i]);
}

static void perform(void *arguments)
{
    const work *w = arguments;
    const gw_dtype type = w->out.type;
    const gw_kernels *kernels = gw_isa_kernels(gw_isa_fastest(), type);
    int finding = 0;

    switch (w->action) {
    case ENCODE:
        finding = gw_codec_encode(&w->codec, w->key, w->count, w->a.data, w->more, w->out.data);
        break;
    case DECODE:
        finding = gw_codec_decode(&w->codec, w->count, w->a.data, &w->sink);
        break;
    case MERGE:
        gw_codec_merge(&w->codec, w->count, w->a.data, w->b.data, w->number, w->out.data);
        break;
    case INSPECT_CODE:
        finding = !gw_codec_is_finite(&w->codec, w->count, w->a.data);
        break;
    case CONVERT:
        gw_half_convert(w->count, w->out, w->a);
        break;
    case REDUCE:
        if (type == GW_F64)
            kernels->reduce(w->op, w->count, w->a.data, w->b.data, w->number, w->out.data);
        else
            gw_half_reduce(w->op, w->count, w->a, w->b, w->number, w->out);
        break;
    case DIVIDE:
        kernels->divide(w->count, w->number, w->out.data);
        break;
    case FILL:
        gw_values_fill(type, w->count, w->out.data, w->number);
        break;
    case SCALE:
        gw_values_scale(type, w->count, w->out.data, w->number);
        break;
    case ADD:
        gw_values_add(type, w->count, w->out.data, w->a.data, w->number);
        break;
    case MOMENTUM:
        gw_values_momentum(type, w->count, w->out.data, w->more, w->a.data, w->number);
        break;
    case SQUARES:
        *(gw_squares *)w->out.data =
            gw_values_squares(type, w->count, w->a.data, w->b.data, w->more);
        break;
    case INSPECT:
        finding = !gw_values_finite(type, w->count, w->out.data);
        break;
    case SATURATE:
        saturate_here(w->out.data, w->count, (float)w->number);
        break;
    case SPOIL:
        spoil_here(w->out, w->count);
        break;
    }
    if (finding != 0)
        *w->report = finding;
}

static int queue(const gw_cuda_queue *on, work w)
{
    w.report = on->report;
    return standin_launch(on->stream, perform, &w, sizeof w);
}

static gw_floats at(gw_dtype type, const void *data)
{
    return (gw_floats){type, (void *)data};
}

static bool takes(const gw_codec *codec)
{
    return codec->id < GW_CODEC_REGISTERED;
}

static size_t workspace(const gw_codec *codec, size_t count)
{
    return codec->id == GW_CODEC_TOPK ? count : 0;
}

static int encode(const gw_cuda_queue *on, const gw_codec *codec, gw_key key, size_t count,
                  const void *in, void *residual, void *code)
{
    return queue(on, (work){ENCODE, count, at(0, code), at(0, in), .more = residual,
                            .codec = *codec, .key = key});
}

static int decode(const gw_cuda_queue *on, const gw_codec *codec, size_t count, const void *code,
                  const gw_sink *sink)
{
    return queue(on, (work){DECODE, count, .a = at(0, code), .codec = *codec, .sink = *sink});
}

static int merge(const gw_cuda_queue *on, const gw_codec *codec, size_t bytes, const void *a,
                 const void *b, double divisor, void *out)
{
    return queue(on,
                 (work){MERGE, bytes, at(0, out), at(0, a), at(0, b), divisor, .codec = *codec});
}

static int inspect_code(const gw_cuda_queue *on, const gw_codec *codec, size_t count,
                        const void *code)
{
    return queue(on, (work){INSPECT_CODE, count, .a = at(0, code), .codec = *codec});
}

static int copy(const gw_cuda_queue *on, void *to, const void *from, size_t bytes)
{
    return cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, on->stream);
}

static int convert(const gw_cuda_queue *on, size_t count, gw_floats out, gw_floats in)
{
    return queue(on, (work){CONVERT, count, out, in});
}

static int reduce(const gw_cuda_queue *on, gw_op op, size_t count, gw_floats a, gw_floats b,
                  double divisor, gw_floats out)
{
    return queue(on, (work){REDUCE, count, out, a, b, divisor, .op = op});
}

static int divide(const gw_cuda_queue *on, gw_dtype type, size_t count, void *values,
                  double divisor)
{
    return queue(on, (work){DIVIDE, count, at(type, values), .number = divisor});
}

static int fill(const gw_cuda_queue *on, gw_dtype type, size_t count, void *values, double value)
{
    return queue(on, (work){FILL, count, at(type, values), .number = value});
}

static int scale(const gw_cuda_queue *on, gw_dtype type, size_t count, void *values, double factor)
{
    return queue(on, (work){SCALE, count, at(type, values), .number = factor});
}

static int add(const gw_cuda_queue *on, gw_dtype type, size_t count, void *values,
               const void *addends, double factor)
{
    return queue(on, (work){ADD, count, at(type, values), at(type, addends), .number = factor});
}

static int momentum(const gw_cuda_queue *on, gw_dtype type, size_t count, void *out, void *velocity,
                    const void *in, double factor)
{
    return queue(on, (work){MOMENTUM, count, at(type, out), at(type, in), .number = factor,
                            .more = velocity});
}

static int squares(const gw_cuda_queue *on, gw_dtype type, size_t count, const void *in,
                   const void *decoded, const void *residual, gw_squares *sums)
{
    return queue(on, (work){SQUARES, count, at(type, sums), at(type, in), at(type, decoded),
                            .more = (void *)residual});
}

static int inspect(const gw_cuda_queue *on, gw_dtype type, size_t count, const void *values)
{
    return queue(on, (work){INSPECT, count, at(type, values)});
}

static int spoil(const gw_cuda_queue *on, gw_dtype type, size_t count, void *values)
{
    return queue(on, (work){SPOIL, count, at(type, values)});
}

static int saturate(const gw_cuda_queue *on, size_t count, float *values, float largest)
{
    return queue(on, (work){SATURATE, count, at(GW_F32, values), .number = largest});
}

const gw_launchers gw_cuda_launchers = {takes, workspace, encode,  decode,  merge, inspect_code,
                                        copy,  convert,   reduce,  divide,  fill,  scale,
                                        add,   momentum,  squares, inspect, spoil, saturate};
