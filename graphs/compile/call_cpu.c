/* Runs a kernel on the calling thread. */
#include "base/dtype.h"
#include "base/float_mode.h"
#include "codelets/reduce/values.h"
#include "graphs/compile/call.h"

#include <string.h>

static const gw_kernels *kernels_of(const gw_view *view)
{
    return gw_isa_kernels(gw_isa_fastest(), view->type);
}

static void reduce(const gw_kernel_info *kernel, const gw_view *v)
{
    const gw_kernels *kernels = kernels_of(v);

    if (gw_dtype_is_integer(v->type)) {
        gw_isa_fastest()->reduce_integers(v->type, kernel->op, v->count, v[1].data, v[2].data,
                                          v[0].data);
    } else if (v[0].type != GW_F64 &&
               (v[0].type != GW_F32 || v[1].type != GW_F32 || v[2].type != GW_F32)) {
        gw_half_reduce(kernel->op, v[0].count, gw_floats_of(&v[1]), gw_floats_of(&v[2]),
                       kernel->divisor, gw_floats_of(v));
    } else if (kernel->stream && kernel->op == GW_OP_SUM) {
        kernels->pour(v[0].count, v[2].data,
                      &(gw_sink){v[0].data, v[1].data, kernel->divisor, true});
        kernels->end_stream();
    } else {
        kernels->reduce(kernel->op, v[0].count, v[1].data, v[2].data, kernel->divisor, v[0].data);
    }
}

static void audit(const gw_codec *codec, const gw_view *v, const char *residual)
{
    gw_squares *squares = memset(v[0].data, 0, v[0].count * sizeof(double));

    for (gw_piece p = {0}; gw_codec_next_piece(codec, v[1].count, &p);)
        squares[p.index - 1] = gw_values_squares(
            codec->type, p.count, (const char *)v[1].data + p.offset,
            (const char *)v[2].data + p.offset, residual != NULL ? residual + p.offset : NULL);
}

static int run(gw_call *call, const gw_work *w)
{
    const gw_kernel_info *kernel = call->kernel;
    const gw_view *v = call->views;

    switch (kernel->role) {
    case GW_ROLE_USER:
        return kernel->function(call, kernel->context);
    case GW_ROLE_ENCODE:
        return gw_codec_encode(&w->codec, w->key, v[1].count, v[1].data, w->residual, v[0].data);
    case GW_ROLE_DECODE:
    case GW_ROLE_ACCUMULATE:
        if (kernel->coded_base)
            return gw_codec_decode_pair(&w->codec, v->count, (const void *[]){v[1].data, v[2].data},
                                        &w->sink);
        return gw_codec_decode(&w->codec, v->count, v[call->count - 1].data, &w->sink);
    case GW_ROLE_MERGE:
        gw_codec_merge(&w->codec, v->count, v[1].data, v[2].data, kernel->divisor, v->data);
        break;
    case GW_ROLE_COPY:
        if (v[0].data != v[1].data && v->count > 0)
            memcpy(v[0].data, v[1].data, v->count * gw_dtype_size(v->type));
        break;
    case GW_ROLE_CONVERT:
        gw_half_convert(v->count, gw_floats_of(&v[0]), gw_floats_of(&v[1]));
        break;
    case GW_ROLE_REDUCE:
        reduce(kernel, v);
        break;
    case GW_ROLE_DIVIDE:
        kernels_of(v)->divide(v->count, kernel->divisor, v->data);
        break;
    case GW_ROLE_MOMENTUM:
        gw_values_momentum(v->type, v->count, v[0].data, v[2].data, v[1].data, kernel->momentum);
        break;
    case GW_ROLE_AUDIT:
        audit(&kernel->codec, v, w->residual);
        break;
    }
    return 0;
}

int gw_call_run(gw_call *call, void *unused)
{
    (void)unused;
    const fenv_t callers = gw_float_mode_enter();
    gw_work work;
    int result = gw_call_prepare(call, &work);

    if (result == 0)
        result = run(call, &work);
    gw_float_mode_leave(&callers);
    return result;
}
