#include "graphs/compile/call.h"

int gw_call_prepare(gw_call *call, gw_work *work)
{
    const gw_kernel_info *kernel = call->kernel;
    const gw_role role = kernel->role;
    gw_view *v = call->views;

    if (kernel->coding.id != 0)
        work->codec = gw_codec_in_step(kernel->codec, call->codec_step);
    work->residual = call->count > (role == GW_ROLE_AUDIT ? 3 : 2) ? v[call->count - 1].data : NULL;
    if (role == GW_ROLE_COPY || role == GW_ROLE_MERGE)
        v[0].count = v[1].count;
    if (role == GW_ROLE_ENCODE) {
        const gw_occasion occasion = {call->codec_step, (uint64_t)call->argument, call->rank,
                                      kernel->stage};
        work->key = gw_codec_key(&work->codec, occasion);
        v[0].count = gw_codec_bytes(&work->codec, v[1].count);
    }
    if (role != GW_ROLE_DECODE && role != GW_ROLE_ACCUMULATE)
        return 0;
    const bool has_base = role == GW_ROLE_ACCUMULATE && !kernel->coded_base;
    const size_t bytes = gw_codec_bytes(&work->codec, v[0].count);

    work->sink = (gw_sink){v[0].data, has_base ? v[1].data : NULL, kernel->divisor, kernel->stream};
    for (int i = has_base ? 2 : 1; i < call->count; i++)
        if (v[i].count != bytes)
            return GW_ERR_FORMAT;
    return 0;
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
