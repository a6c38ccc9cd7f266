#include "graphs/exchange.h"

#include "graphs/bucket.h"

#include <gradweave/topology.h>

static bool is_coded(const gw_exchange *x)
{
    return x->coding.id != 0;
}

static gw_coding coding_of(const gw_exchange *x, int tile)
{
    return x->bucket != NULL ? gw_bucket_coding(x->bucket, x->coding, tile) : x->coding;
}

gw_partial gw_exchange_own(const gw_exchange *x, int rank, int tile)
{
    const gw_partial own = {tile, gw_tile(x->buffers.in, rank, tile), gw_no_tile()};
    if (x->bucket != NULL)
        gw_graph_compute(x->graph, x->bucket->prepare, tile, (gw_operand[]){gw_update(own.values)},
                         1);
    return own;
}

/* Completes `out` from the form in which a total travels, and returns that form. */
static gw_ref deliver(const gw_exchange *x, gw_ref out, gw_ref finished)
{
    if (is_coded(x))
        gw_graph_decode(x->graph, coding_of(x, out.tile), out, finished);
    if (x->bucket != NULL)
        gw_graph_compute(x->graph, x->bucket->inspect, out.tile, (gw_operand[]){gw_read(finished)},
                         1);
    return finished;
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

static gw_ref encode(const gw_exchange *x, gw_partial partial, bool is_total)
{
    const gw_collective_buffers *b = &x->buffers;
    const int rank = partial.values.rank;
    const gw_ref residual =
        gw_tile(is_total ? b->total_residual : b->value_residual, rank, partial.tile);
    const gw_ref backup = gw_tile(is_total ? b->total_backup : b->value_backup, rank, partial.tile);

    if (backup.buffer != 0)
        gw_graph_transfer(x->graph, backup, residual);
    return gw_graph_encode(x->graph, coding_of(x, partial.tile), partial.values, residual);
}

void gw_exchange_code_own(const gw_exchange *x, gw_partial *partial)
{
    if (!is_coded(x))
        return;
    const gw_ref code = encode(x, *partial, false);
    partial->values = next_home(x, *partial, gw_no_tile());
    gw_graph_decode(x->graph, coding_of(x, partial->tile), partial->values, code);
}

void gw_exchange_add(const gw_exchange *x, gw_partial *to, gw_partial from, bool exact)
{
    const gw_ref base = to->values;

    if (exact || !is_coded(x)) {
        const gw_ref received = send(x, base.rank, from.values);
        to->values = next_home(x, *to, received);
        gw_graph_reduce(x->graph, x->op, to->values, base, received);
    } else {
        const gw_ref code = send(x, base.rank, encode(x, from, false));
        to->values = next_home(x, *to, gw_no_tile());
        gw_graph_accumulate(x->graph, coding_of(x, to->tile), to->values, base, code);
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
        return deliver(x, out, out);
    }
    /* The root decodes its own code too, so that all ranks have the same bits. */
    gw_graph_divide(x->graph, total.values, x->divisor);
    return deliver(x, out, encode(x, total, true));
}

gw_ref gw_exchange_pass(const gw_exchange *x, gw_ref out, gw_ref finished)
{
    if (is_coded(x))
        return deliver(x, out, send(x, out.rank, finished));
    gw_exchange_move(x, out, finished);
    return deliver(x, out, out);
}
