#include "runtime/range_kernels.h"

#include "codelets/reduce/values.h"

gw_kernel gw_memory_kernel(gw_graph *graph, const char *name, gw_kernel_fn function, void *context,
                           gw_priority priority)
{
    const gw_kernel kernel = gw_graph_kernel(graph, name, function, context);

    if (kernel.id != 0) {
        graph->kernels.at[kernel.id - 1].priority = priority;
        graph->kernels.at[kernel.id - 1].is_portable = true;
    }
    return kernel;
}

/* All ranks' velocities and two residuals together leave most of the range to the inputs. */
static double state_limit(const gw_comm *comm, gw_dtype type)
{
    return gw_values_largest(type) / (16.0 * comm->size);
}

static int clamp(gw_call *call, void *comm)
{
    const gw_view *v = call->views;
    gw_memory_clamp(gw_call_memory(call), v->type, v->count, v[0].data, v[1].data,
                    state_limit(comm, v->type));
    return 0;
}

static int unclamp(gw_call *call, void *comm)
{
    const gw_view *v = call->views;
    gw_memory_unclamp(gw_call_memory(call), v->type, v->count, v[0].data, v[1].data,
                      state_limit(comm, v->type));
    return 0;
}

static int locate(gw_call *call, void *unused)
{
    (void)unused;
    const gw_view *v = call->views;
    gw_memory_locate(gw_call_memory(call), v[1].count, v[0].data, v[1].data, gw_call_data(call, 2));
    return 0;
}

static int probe(gw_call *call, void *unused)
{
    (void)unused;
    const gw_view *v = call->views;
    gw_memory_probe(gw_call_memory(call), v[1].count, v[0].data, v[1].data);
    return 0;
}

static int narrow(gw_call *call, void *unused)
{
    (void)unused;
    const gw_view *v = call->views;
    const bool carries = gw_call_argument(call) != 0;
    gw_memory_narrow(gw_call_memory(call), v->count, v[0].data, v[1].data,
                     carries ? v[2].data : NULL, gw_call_data(call, 2 + carries));
    return 0;
}

gw_range_kernels gw_range_kernels_declare(gw_graph *graph, gw_comm *comm)
{
    gw_range_kernels kernels;

    kernels.clamp = gw_memory_kernel(graph, "clamp", clamp, comm, GW_PRIORITY_NORMAL);
    kernels.unclamp = gw_memory_kernel(graph, "unclamp", unclamp, comm, GW_PRIORITY_NORMAL);
    kernels.locate = gw_memory_kernel(graph, "locate", locate, NULL, GW_PRIORITY_SUM);
    kernels.probe = gw_memory_kernel(graph, "probe", probe, NULL, GW_PRIORITY_SUM);
    kernels.narrow = gw_memory_kernel(graph, "narrow", narrow, NULL, GW_PRIORITY_SUM);
    return kernels;
}
