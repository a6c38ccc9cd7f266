#include "graphs/compile/call.h"

#include "base/dtype.h"
#include "base/float_mode.h"

static int run_codec(const gw_call *call, const gw_backend *on, void *lane)
{
    const gw_kernel_info *kernel = call->kernel;
    const gw_codec codec = gw_codec_in_step(kernel->codec, call->codec_step);
    gw_view *v = call->views;
    const gw_view *last = &v[call->count - 1];

    if (kernel->role == GW_ROLE_ENCODE) {
        const gw_occasion occasion = {call->codec_step, (uint64_t)call->argument, call->rank,
                                      kernel->stage};
        v[0].count = gw_codec_bytes(&codec, v[1].count);
        return on->encode(lane, &codec, gw_codec_key(&codec, occasion), v[1].count, v[1].data,
                          call->count > 2 ? last->data : NULL, v[0].data);
    }
    if (kernel->role == GW_ROLE_MERGE) {
        v[0].count = v[1].count;
        on->merge(lane, &codec, v[1].count, v[1].data, v[2].data, kernel->divisor, v[0].data);
        return 0;
    }
    if (last->count != gw_codec_bytes(&codec, v[0].count))
        return GW_ERR_FORMAT;
    const gw_sink sink = {v[0].data, kernel->role == GW_ROLE_ACCUMULATE ? v[1].data : NULL,
                          kernel->divisor, kernel->stream};
    return on->decode(lane, &codec, v[0].count, last->data, &sink);
}

int gw_call_run_on(gw_call *call, const gw_backend *backend, void *lane)
{
    const gw_kernel_info *kernel = call->kernel;
    gw_view *v = call->views;

    switch (kernel->role) {
    case GW_ROLE_COPY:
        v[0].count = v[1].count;
        if (v[0].data != v[1].data && v[1].count > 0)
            backend->copy(lane, v[0].data, v[1].data, v[1].count * gw_dtype_size(v[1].type));
        break;
    case GW_ROLE_CONVERT:
        backend->convert(lane, &v[0], &v[1]);
        break;
    case GW_ROLE_REDUCE:
        backend->reduce(lane, kernel->op, v, kernel->divisor);
        break;
    case GW_ROLE_DIVIDE:
        backend->divide(lane, &v[0], kernel->divisor);
        break;
    case GW_ROLE_MOMENTUM:
        backend->momentum(lane, &v[0], v[1].data, v[2].data, kernel->momentum);
        break;
    case GW_ROLE_AUDIT:
        backend->audit(lane, &kernel->codec, v, call->count > 3 ? v[3].data : NULL);
        break;
    case GW_ROLE_ENCODE:
    case GW_ROLE_DECODE:
    case GW_ROLE_ACCUMULATE:
    case GW_ROLE_MERGE:
        return run_codec(call, backend, lane);
    case GW_ROLE_USER:
        break;
    }
    return 0;
}

int gw_call_run(gw_call *call)
{
    const gw_kernel_info *kernel = call->kernel;
    const fenv_t callers = gw_float_mode_enter();
    int result = 0;

    if (kernel->role == GW_ROLE_USER)
        result = kernel->function(call, kernel->context);
    else
        result = gw_call_run_on(call, &gw_cpu_backend, NULL);
    gw_float_mode_leave(&callers);
    return result;
}

static gw_view *view_of(const gw_call *call, int operand)
{
    return call != NULL && operand >= 0 && operand < call->count ? &call->views[operand] : NULL;
}

void *gw_call_data(const gw_call *call, int operand)
{
    const gw_view *view = view_of(call, operand);
    return view != NULL ? view->data : NULL;
}

size_t gw_call_count(const gw_call *call, int operand)
{
    const gw_view *view = view_of(call, operand);
    return view != NULL ? view->count : 0;
}

gw_status gw_call_resize(gw_call *call, int operand, size_t count)
{
    gw_view *view = view_of(call, operand);
    if (view == NULL || !view->resizable)
        return gw_fail(GW_ERR_ARGUMENT, "operand %d is not a message that this node writes",
                       operand);
    if (count > view->capacity)
        return gw_fail(GW_ERR_ARGUMENT, "%zu values do not fit a message of %zu", count,
                       view->capacity);
    view->count = count;
    return GW_OK;
}

int64_t gw_call_argument(const gw_call *call)
{
    return call != NULL ? call->argument : 0;
}

int gw_call_rank(const gw_call *call)
{
    return call != NULL ? call->rank : -1;
}

uint64_t gw_call_step(const gw_call *call)
{
    return call != NULL ? call->step : 0;
}
