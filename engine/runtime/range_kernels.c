#include "runtime/range_kernels.h"

#include "codelets/reduce/values.h"
#include "graphs/compile/call.h"
#include "runtime/memory.h"

#include <gradweave/cuda.h>

static int on_gpu(gw_call *call, gw_stream stream, void *context)
{
    (void)stream;
    return call->kernel->function(call, context);
}

gw_kernel gw_memory_kernel(gw_graph *graph, const char *name, gw_kernel_fn function, void *context,
                           gw_priority priority)
{
    const gw_kernel kernel = gw_graph_cuda_kernel(graph, name, function, on_gpu, context);

    if (kernel.id != 0)
        graph->kernels.at[kernel.id - 1].priority = priority;
    return kernel;
}

static gw_memory memory_of(void *context)
{
    return gw_plan_memory(*(gw_plan **)context);
}

/* All ranks' velocities and two residuals together leave most of the range to the inputs. */
static double state_limit(void *context, gw_dtype type)
{
    return gw_values_largest(type) / (16.0 * (*(gw_plan **)context)->comm->size);
}

static int clamp(gw_call *call, void *context)
{
    const gw_view *v = call->views;
    gw_memory_clamp(memory_of(context), v->type, v->count, v[0].data, v[1].data,
                    state_limit(context, v->type));
    return 0;
}

static int unclamp(gw_call *call, void *context)
{
    const gw_view *v = call->views;
    gw_memory_unclamp(memory_of(context), v->type, v->count, v[0].data, v[1].data,
                      state_limit(context, v->type));
    return 0;
}

static int locate(gw_call *call, void *context)
{
    const gw_view *v = call->views;
    gw_memory_locate(memory_of(context), v[1].count, v[0].data, v[1].data, gw_call_data(call, 2));
    return 0;
}

static int probe(gw_call *call, void *context)
{
    const gw_view *v = call->views;
    gw_memory_probe(memory_of(context), v[1].count, v[0].data, v[1].data);
    return 0;
}

static int narrow(gw_call *call, void *context)
{
    const gw_view *v = call->views;
    const bool carries = gw_call_argument(call) != 0;
    gw_memory_narrow(memory_of(context), v->count, v[0].data, v[1].data, carries ? v[2].data : NULL,
                     gw_call_data(call, 2 + carries));
    return 0;
}

gw_range_kernels gw_range_kernels_declare(gw_graph *graph, gw_plan **plan)
{
    gw_range_kernels kernels;

    kernels.clamp = gw_memory_kernel(graph, "clamp", clamp, plan, GW_PRIORITY_NORMAL);
    kernels.unclamp = gw_memory_kernel(graph, "unclamp", unclamp, plan, GW_PRIORITY_NORMAL);
    kernels.locate = gw_memory_kernel(graph, "locate", locate, plan, GW_PRIORITY_SUM);
    kernels.probe = gw_memory_kernel(graph, "probe", probe, plan, GW_PRIORITY_SUM);
    kernels.narrow = gw_memory_kernel(graph, "narrow", narrow, plan, GW_PRIORITY_SUM);
    return kernels;
}
