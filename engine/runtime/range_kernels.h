/* The kernels that keep a coding or momentum from making a result overflow. */
#ifndef GW_RUNTIME_RANGE_KERNELS_H
#define GW_RUNTIME_RANGE_KERNELS_H

#include "graphs/collectives/collective.h"
#include "graphs/ir/graph.h"
#include "runtime/memory.h"

gw_range_kernels gw_range_kernels_declare(gw_graph *graph, gw_comm *comm);

static inline gw_memory gw_call_memory(const gw_call *call)
{
    return call->memory != NULL ? *call->memory : (gw_memory){0};
}

/* Declares a kernel that makes passes in gw_call_memory(), and so can join a GPU's phases. */
gw_kernel gw_memory_kernel(gw_graph *graph, const char *name, gw_kernel_fn function, void *context,
                           gw_priority priority);

#endif
