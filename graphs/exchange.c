#include "graphs/exchange.h"

static bool is_coded(const gw_exchange *x)
{
    return x->coding.id != 0;
}

static gw_ref tile_of(gw_buffer buffer, gw_partial partial)
{
    return gw_tile(buffer, partial.rank, partial.tile);
}

/*
 * Where a partial's next values go. Exact sums build up in the output. Coded ones are overwritten
 * by their decoding in the end, so they build up in a temporary that stays in the cache.
 */
static gw_ref home_of(const gw_exchange *x, gw_partial partial)
{
    if (partial.values.buffer != x->in.id)
        return partial.values;
    return is_coded(x) ? gw_graph_temporary_like(x->graph, partial.rank, partial.values)
                       : tile_of(x->out, partial);
}

gw_partial gw_exchange_own(const gw_exchange *x, int rank, int tile)
{
    return (gw_partial){rank, tile, gw_tile(x->in, rank, tile)};
}

static gw_ref encode(const gw_exchange *x, gw_partial partial, gw_buffer residual)
{
    return gw_graph_encode(x->graph, x->coding, partial.values, tile_of(residual, partial));
}

void gw_exchange_code_own(const gw_exchange *x, gw_partial *partial)
{
    if (!is_coded(x))
        return;
    const gw_ref code = encode(x, *partial, x->value_residual);
    partial->values = home_of(x, *partial);
    gw_graph_decode(x->graph, x->coding, partial->values, code);
}

void gw_exchange_add(const gw_exchange *x, gw_partial *to, gw_partial from)
{
    const gw_ref sent = is_coded(x) ? encode(x, from, x->value_residual) : from.values;
    const gw_ref received = gw_graph_send(x->graph, to->rank, sent);
    const gw_ref sum = home_of(x, *to);

    if (is_coded(x))
        gw_graph_accumulate(x->graph, x->coding, sum, to->values, received);
    else
        gw_graph_reduce(x->graph, x->op, sum, to->values, received);
    to->values = sum;
}

gw_ref gw_exchange_finish(const gw_exchange *x, gw_partial total)
{
    const gw_ref out = tile_of(x->out, total);

    gw_graph_divide(x->graph, total.values, x->divisor);
    if (!is_coded(x)) {
        gw_graph_transfer(x->graph, out, total.values);
        return out;
    }
    /* The owner decodes its own code too, so that all ranks have the same bits. */
    const gw_ref code = encode(x, total, x->total_residual);
    gw_graph_decode(x->graph, x->coding, out, code);
    return code;
}

gw_ref gw_exchange_pass(const gw_exchange *x, int rank, int tile, gw_ref finished)
{
    const gw_ref out = gw_tile(x->out, rank, tile);

    if (!is_coded(x)) {
        gw_graph_transfer(x->graph, out, finished);
        return out;
    }
    const gw_ref code = gw_graph_send(x->graph, rank, finished);
    gw_graph_decode(x->graph, x->coding, out, code);
    return code;
}
