#include "graphs/exchange.h"

#include "graphs/bucket.h"
#include "graphs/steps.h"

#include <gradweave/topology.h>

static bool is_coded(const gw_exchange *x)
{
    return x->coding.id != 0;
}

static gw_coding coding_of(const gw_exchange *x, int tile)
{
    return x->bucket != NULL ? gw_bucket_coding(x->bucket, x->coding, tile) : x->coding;
}

void gw_exchange_move(const gw_exchange *x, gw_ref dst, gw_ref src)
{
    if (x->routes != NULL)
        gw_graph_route(x->graph, x->routes, dst, src);
    else
        gw_graph_transfer(x->graph, dst, src);
}

gw_ref gw_exchange_send(const gw_exchange *x, int rank, gw_ref src)
{
    const gw_ref dst = gw_graph_temporary_like(x->graph, rank, src);
    gw_exchange_move(x, dst, src);
    return dst;
}

/* A tile of state that is about to change. `backup` and `state` may be zeroed. */
static gw_ref backed_up(const gw_exchange *x, gw_buffer state, gw_buffer backup, gw_partial of)
{
    const gw_ref tile = gw_tile(state, of.values.rank, of.tile);

    if (backup.id != 0)
        gw_graph_transfer(x->graph, gw_tile(backup, of.values.rank, of.tile), tile);
    return state.id != 0 ? tile : gw_no_tile();
}

static gw_ref encode(const gw_exchange *x, gw_partial partial, bool is_total)
{
    const gw_collective_buffers *b = &x->buffers;
    const gw_buffer_info *in = gw_graph_find_buffer(x->graph, b->in.id);
    const gw_encoding encoding = {
        .coding = coding_of(x, partial.tile),
        .src = partial.values,
        .residual = is_total ? backed_up(x, b->total_residual, b->total_backup, partial)
                             : backed_up(x, b->value_residual, b->value_backup, partial),
        .position = in != NULL ? in->starts[partial.tile] : 0,
        .stage = is_total,
        .forwards = partial.terms > 1,
        .squares = gw_tile(is_total ? b->total_squares : b->value_squares, partial.values.rank,
                           partial.tile),
    };
    return gw_graph_encode_as(x->graph, encoding);
}

gw_ref gw_exchange_encode(const gw_exchange *x, gw_partial partial)
{
    return encode(x, partial, false);
}

/* On the way up */

gw_partial gw_exchange_own(const gw_exchange *x, int rank, int tile)
{
    const gw_collective_buffers *b = &x->buffers;
    gw_partial own = {tile, gw_tile(b->in, rank, tile), gw_no_tile(), 1};

    /* A weight could make a half overflow, so it is applied to a copy if one is needed anyway. */
    if (x->bucket != NULL && (is_coded(x) || b->momentum.id != 0))
        own.values = gw_graph_widen(x->graph, own.values, GW_PRIORITY_NORMAL);
    if (x->bucket != NULL)
        gw_graph_compute(x->graph, x->bucket->prepare, tile, (gw_operand[]){gw_update(own.values)},
                         1);
    if (b->momentum.id != 0)
        own.values = gw_graph_momentum(x->graph, x->momentum, own.values,
                                       backed_up(x, b->momentum, b->momentum_backup, own));
    if (x->scheme == GW_MERGED)
        own.values = encode(x, own, false);
    return own;
}

/* A sum of halves needs f32, but their maximum or minimum is one of them. */
static bool can_hold_sum(const gw_exchange *x, gw_ref tile)
{
    return tile.buffer != 0 && (x->op != GW_OP_SUM || !gw_graph_is_half(x->graph, tile));
}

/* Where a partial's next values go, since the input is never written. `spare` may be no tile. */
static gw_ref next_home(const gw_exchange *x, gw_partial partial, gw_ref spare)
{
    if (partial.values.buffer != x->buffers.in.id)
        return partial.values;
    if (can_hold_sum(x, partial.home))
        return partial.home;
    return can_hold_sum(x, spare) ? spare : gw_graph_working_like(x->graph, partial.values);
}

void gw_exchange_code_own(const gw_exchange *x, gw_partial *partial)
{
    if (!is_coded(x) || x->scheme == GW_MERGED)
        return;
    const gw_ref code = encode(x, *partial, false);
    partial->values = next_home(x, *partial, gw_no_tile());
    gw_graph_decode(x->graph, coding_of(x, partial->tile), partial->values, code);
}

void gw_exchange_add(const gw_exchange *x, gw_partial *to, gw_partial from, bool exact)
{
    const gw_ref base = to->values;

    to->terms += from.terms;
    if (x->scheme == GW_MERGED) {
        const gw_ref code = gw_exchange_send(x, base.rank, from.values);
        const bool is_last = to->terms == gw_graph_ranks(x->graph);
        gw_graph_merge(x->graph, coding_of(x, to->tile), base, code, is_last ? x->divisor : 1);
    } else if (exact || !is_coded(x)) {
        const gw_ref received = gw_exchange_send(x, base.rank, from.values);
        to->values = next_home(x, *to, received);
        gw_graph_reduce(x->graph, x->op, to->values, base, received);
    } else {
        const gw_ref code = gw_exchange_send(x, base.rank, encode(x, from, false));
        to->values = next_home(x, *to, gw_no_tile());
        gw_graph_accumulate(x->graph, coding_of(x, to->tile), to->values, base, code);
    }
}

/* On the way down */

static void inspect(const gw_exchange *x, gw_ref out, gw_ref finished)
{
    if (x->bucket != NULL)
        gw_graph_compute(x->graph, x->bucket->inspect, out.tile,
                         (gw_operand[]){gw_read(x->inspects_code ? finished : out)}, 1);
}

/* Completes `out` from the form in which a total travels, and returns that form. */
static gw_ref deliver(const gw_exchange *x, gw_ref out, gw_ref finished)
{
    if (is_coded(x))
        gw_graph_decode(x->graph, coding_of(x, out.tile), out, finished);
    inspect(x, out, finished);
    return finished;
}

void gw_exchange_keep(const gw_exchange *x, gw_ref out, gw_partial total)
{
    if (x->scheme == GW_MERGED) {
        gw_graph_decode(x->graph, coding_of(x, total.tile), out, total.values);
    } else {
        /* Only a lone rank's total is its input, and that is divided by 1. */
        gw_graph_divide(x->graph, total.values, x->divisor);
        gw_graph_convert(x->graph, out, total.values);
    }
}

gw_ref gw_exchange_finish(const gw_exchange *x, gw_ref out, gw_partial total)
{
    if (!is_coded(x)) {
        gw_exchange_keep(x, out, total);
        return deliver(x, out, out);
    }
    if (x->scheme == GW_MERGED)
        return deliver(x, out, total.values);
    /* The root decodes its own code too, so that all ranks have the same bits. */
    gw_graph_divide(x->graph, total.values, x->divisor);
    return deliver(x, out, encode(x, total, true));
}

gw_ref gw_exchange_pass(const gw_exchange *x, gw_ref out, gw_ref finished)
{
    if (is_coded(x))
        return deliver(x, out, gw_exchange_send(x, out.rank, finished));
    gw_exchange_move(x, out, finished);
    return deliver(x, out, out);
}

gw_ref gw_exchange_collect(const gw_exchange *x, gw_ref out, gw_ref sum, int tile, gw_ref code,
                           int terms)
{
    if (sum.buffer == 0) {
        sum = can_hold_sum(x, out) ? out : gw_graph_working_like(x->graph, out);
        gw_graph_decode(x->graph, coding_of(x, tile), sum, code);
    } else {
        gw_graph_accumulate(x->graph, coding_of(x, tile), sum, sum, code);
    }
    if (terms == gw_graph_ranks(x->graph)) {
        gw_exchange_keep(x, out, (gw_partial){.tile = tile, .values = sum});
        inspect(x, out, out);
    }
    return sum;
}
