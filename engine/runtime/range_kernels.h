/* The kernels that keep a coding or momentum from making a result overflow. */
#ifndef GW_RUNTIME_RANGE_KERNELS_H
#define GW_RUNTIME_RANGE_KERNELS_H

#include "graphs/collectives/collective.h"
#include "graphs/ir/graph.h"
#include "runtime/plan.h"

/* `plan` is where the graph's plan will be kept for as long as it runs. */
gw_range_kernels gw_range_kernels_declare(gw_graph *graph, gw_plan **plan);

/* Declares a kernel that works through gw_plan_memory(), and so serves a GPU as it is. */
gw_kernel gw_memory_kernel(gw_graph *graph, const char *name, gw_kernel_fn function, void *context,
                           gw_priority priority);

#endif
