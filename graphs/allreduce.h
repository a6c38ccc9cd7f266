/* The graph of an allreduce. */
#ifndef GW_GRAPHS_ALLREDUCE_H
#define GW_GRAPHS_ALLREDUCE_H

#include "base/options.h"
#include "graphs/exchange.h"

typedef struct gw_allreduce_buffers {
    gw_buffer in, out;
    gw_buffer value_residual, total_residual; /* zeroed without a codec */
} gw_allreduce_buffers;

/* Fails for a type or a combination of options that no allreduce takes. */
gw_status gw_check_allreduce(size_t count, gw_dtype type, const gw_options *options);

/* Declares the buffers and the nodes. `in` and `out` may be bound to one address. */
gw_status gw_build_allreduce(gw_graph *graph, size_t count, gw_dtype type,
                             const gw_options *options, gw_allreduce_buffers *buffers);

/* The algorithms. `work` has room for one partial a rank. */
void gw_build_striped(const gw_exchange *x, gw_partial *work);

#endif
