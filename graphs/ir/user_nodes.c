/* Where the caller enters a graph: its own kernels, and ports. */
#include "graphs/ir/graph.h"

gw_kernel gw_graph_kernel(gw_graph *graph, const char *name, gw_kernel_fn function, void *context)
{
    gw_kernel_info kernel = {.role = GW_ROLE_USER, .function = function, .context = context};

    if (!gw_graph_ok(graph) || !gw_graph_take_name(graph, kernel.name, name, "kernel"))
        return (gw_kernel){0};
    if (function == NULL)
        gw_graph_fail(graph, "kernel \"%s\": its function is NULL", name);
    else if (!gw_array_push(&graph->kernels, kernel))
        gw_graph_accept(graph, gw_fail_memory("the graph's kernels"));
    return (gw_kernel){gw_graph_ok(graph) ? (int32_t)graph->kernels.count : 0};
}

void gw_graph_compute(gw_graph *graph, gw_kernel kernel, int64_t argument,
                      const gw_operand *operands, int count)
{
    if (!gw_graph_ok(graph))
        return;
    if (kernel.id < 1 || (size_t)kernel.id > graph->kernels.count ||
        graph->kernels.at[kernel.id - 1].role != GW_ROLE_USER) {
        gw_graph_reject(graph, "compute", "its kernel was not declared in this graph");
        return;
    }
    const char *name = graph->kernels.at[kernel.id - 1].name;
    if (gw_graph_resolve(graph, name, GW_NODE_COMPUTE, operands, count)) {
        gw_graph_append(graph, GW_NODE_COMPUTE, kernel.id, argument, operands, count);
        graph->has_user_kernels = true;
    }
}

gw_port gw_graph_port(gw_graph *graph, const char *name, const gw_operand *operands, int count)
{
    gw_port_info port;

    if (!gw_graph_ok(graph) || !gw_graph_take_name(graph, port.name, name, "port") ||
        !gw_graph_resolve(graph, name, GW_NODE_PORT, operands, count))
        return (gw_port){0};
    for (int i = 0; i < count; i++)
        if (gw_graph_tile_info(graph, operands[i].tile).storage != GW_CALLER)
            gw_graph_reject(graph, name, "%s is not in a GW_CALLER buffer, so it cannot be lent",
                            gw_graph_tile_name(graph, operands[i].tile).chars);
    if (!gw_array_push(&graph->ports, port))
        gw_graph_accept(graph, gw_fail_memory("the graph's ports"));

    gw_graph_append(graph, GW_NODE_PORT, (int32_t)graph->ports.count, 0, operands, count);
    return (gw_port){gw_graph_ok(graph) ? (int32_t)graph->ports.count : 0};
}
