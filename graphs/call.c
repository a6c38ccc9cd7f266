#include "graphs/call.h"

#include "base/dtype.h"

#include <fenv.h>
#include <string.h>

static void run_built_in(const gw_kernel_info *kernel, gw_view *v, int count)
{
    const gw_kernels *kernels = gw_isa_kernels(gw_isa_fastest(), v[0].type);
    gw_sink sink = {.out = v[0].data, .divisor = kernel->divisor, .stream = kernel->stream};

    switch (kernel->role) {
    case GW_ROLE_COPY:
        v[0].count = v[1].count;
        if (v[0].data != v[1].data && v[1].count > 0)
            memcpy(v[0].data, v[1].data, v[1].count * gw_dtype_size(v[1].type));
        break;
    case GW_ROLE_REDUCE:
        kernels->reduce(kernel->op, v[0].count, v[1].data, v[2].data, kernel->divisor, v[0].data);
        break;
    case GW_ROLE_DIVIDE:
        kernels->divide(v[0].count, kernel->divisor, v[0].data);
        break;
    case GW_ROLE_ENCODE:
        gw_codec_encode(&kernel->codec, v[1].count, v[1].data, count > 2 ? v[2].data : NULL,
                        v[0].data);
        break;
    case GW_ROLE_DECODE:
        gw_codec_decode(&kernel->codec, v[0].count, v[1].data, &sink);
        break;
    case GW_ROLE_ACCUMULATE:
        sink.base = v[1].data;
        gw_codec_decode(&kernel->codec, v[0].count, v[2].data, &sink);
        break;
    case GW_ROLE_USER:
        break;
    }
}

int gw_call_run(gw_call *call)
{
    const gw_kernel_info *kernel = call->kernel;
    int result = 0;
    fenv_t callers;

    /* Threads and ranks may differ in rounding, flushing and traps; results must not. */
    fegetenv(&callers);
    fesetenv(FE_DFL_ENV);
    if (kernel->role == GW_ROLE_USER)
        result = kernel->function(call, kernel->context);
    else
        run_built_in(kernel, call->views, call->count);
    fesetenv(&callers);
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
