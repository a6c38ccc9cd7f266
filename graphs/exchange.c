#include "graphs/exchange.h"

#include <gradweave/topology.h>

static bool is_coded(const gw_exchange *x)
{
    return x->coding.id != 0;
}

void gw_exchange_move(const gw_exchange *x, gw_ref dst, gw_ref src)
{
    if (x->routes != NULL)
        gw_graph_route(x->graph, x->routes, dst, src);
    else
        gw_graph_transfer(x->graph, dst, src);
}

static gw_ref send(const gw_exchange *x, int rank, gw_ref src)
{
    const gw_ref dst = gw_graph_temporary_like(x->graph, rank, src);
    gw_exchange_move(x, dst, src);
    return dst;
}

static bool is_input(const gw_exchange *x, gw_partial partial)
{
    return partial.values.buffer == x->buffers.in.id;
}

/* Where a partial's next values go, since the input is never written. `spare` may be no tile. */
static gw_ref next_home(const gw_exchange *x, gw_partial partial, gw_ref spare)
{
    if (!is_input(x, partial))
        return partial.values;
    if (partial.home.buffer != 0)
        return partial.home;
    return spare.buffer != 0
               ? spare
               : gw_graph_temporary_like(x->graph, partial.values.rank, partial.values);
}

static gw_ref encode(const gw_exchange *x, gw_partial partial, gw_buffer residual)
{
    return gw_graph_encode(x->graph, x->coding, partial.values,
                           gw_tile(residual, partial.values.rank, partial.tile));
}

void gw_exchange_code_own(const gw_exchange *x, gw_partial *partial)
{
    if (!is_coded(x))
        return;
    const gw_ref code = encode(x, *partial, x->buffers.value_residual);
    partial->values = next_home(x, *partial, gw_no_tile());
    gw_graph_decode(x->graph, x->coding, partial->values, code);
}

void gw_exchange_add(const gw_exchange *x, gw_partial *to, gw_partial from, bool exact)
{
    const gw_ref base = to->values;

    if (exact || !is_coded(x)) {
        const gw_ref received = send(x, base.rank, from.values);
        to->values = next_home(x, *to, received);
        gw_graph_reduce(x->graph, x->op, to->values, base, received);
    } else {
        const gw_ref code = send(x, base.rank, encode(x, from, x->buffers.value_residual));
        to->values = next_home(x, *to, gw_no_tile());
        gw_graph_accumulate(x->graph, x->coding, to->values, base, code);
    }
}

void gw_exchange_keep(const gw_exchange *x, gw_ref out, gw_partial total)
{
    gw_graph_transfer(x->graph, out, total.values);
    gw_graph_divide(x->graph, out, x->divisor);
}

gw_ref gw_exchange_finish(const gw_exchange *x, gw_ref out, gw_partial total)
{
    if (!is_coded(x)) {
        gw_exchange_keep(x, out, total);
        return out;
    }
    /* The root decodes its own code too, so that all ranks have the same bits. */
    gw_graph_divide(x->graph, total.values, x->divisor);
    const gw_ref code = encode(x, total, x->buffers.total_residual);
    gw_graph_decode(x->graph, x->coding, out, code);
    return code;
}

gw_ref gw_exchange_pass(const gw_exchange *x, gw_ref out, gw_ref finished)
{
    if (!is_coded(x)) {
        gw_exchange_move(x, out, finished);
        return out;
    }
    const gw_ref code = send(x, out.rank, finished);
    gw_graph_decode(x->graph, x->coding, out, code);
    return code;
}
