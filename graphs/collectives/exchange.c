#include "graphs/collectives/exchange.h"

#include "codelets/reduce/half.h"
#include "graphs/collectives/bucket.h"
#include "graphs/ir/steps.h"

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

/*
 * In an undoable bucket, a step uses no more of a tile of state than the sum over the ranks can
 * hold. If that overflowed, the step would be undone, and so would all after it.
 */
static gw_ref open_state(const gw_exchange *x, gw_buffer state, gw_buffer backup, gw_partial of)
{
    const gw_ref tile = gw_tile(state, of.values.rank, of.tile);

    if (backup.id != 0)
        gw_graph_compute(
            x->graph, x->range.clamp, 0,
            (gw_operand[]){gw_update(tile), gw_write(gw_tile(backup, tile.rank, tile.tile))}, 2);
    return state.id != 0 ? tile : gw_no_tile();
}

static void close_state(const gw_exchange *x, gw_ref tile, gw_buffer backup)
{
    if (backup.id != 0)
        gw_graph_compute(
            x->graph, x->range.unclamp, 0,
            (gw_operand[]){gw_update(tile), gw_read(gw_tile(backup, tile.rank, tile.tile))}, 2);
}

static gw_ref encode(const gw_exchange *x, gw_partial partial, bool is_total)
{
    const gw_collective_buffers *b = &x->buffers;
    const gw_buffer_info *in = gw_graph_find_buffer(x->graph, b->in.id);
    const gw_buffer backup = is_total ? b->total_backup : b->value_backup;
    const gw_encoding encoding = {
        .coding = coding_of(x, partial.tile),
        .src = partial.values,
        .residual =
            open_state(x, is_total ? b->total_residual : b->value_residual, backup, partial),
        .position = in != NULL ? in->starts[partial.tile] : 0,
        .stage = is_total,
        .forwards = partial.terms > 1,
        .squares = gw_tile(is_total ? b->total_squares : b->value_squares, partial.values.rank,
                           partial.tile),
    };
    const gw_ref code = gw_graph_encode_as(x->graph, encoding);

    close_state(x, encoding.residual, backup);
    return code;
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
    if (b->momentum.id != 0) {
        const gw_ref velocity = open_state(x, b->momentum, b->momentum_backup, own);
        own.values = gw_graph_momentum(x->graph, x->momentum, own.values, velocity);
        close_state(x, velocity, b->momentum_backup);
    }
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

/* dst = base op received, where `received` is a copy of `sent`. */
static void reduce(const gw_exchange *x, gw_ref dst, gw_ref base, gw_ref received, gw_ref sent)
{
    const int32_t in = x->buffers.in.id;
    const uint64_t first = (uint32_t)(base.buffer == in ? base.rank : -1);
    const uint64_t second = (uint32_t)(sent.buffer == in ? sent.rank : -1);

    if (x->buffers.weighs_in_sums && (base.buffer == in || sent.buffer == in))
        gw_graph_compute(x->graph, x->bucket->weighted_sum, (int64_t)(first | second << 32),
                         (gw_operand[]){gw_write(dst), gw_read(base), gw_read(received)}, 3);
    else
        gw_graph_reduce(x->graph, x->op, dst, base, received);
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
        reduce(x, to->values, base, received, from.values);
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

static gw_ref *results_of(const gw_exchange *x, int tile)
{
    return x->results + (size_t)tile * (size_t)gw_graph_ranks(x->graph);
}

/* Where the result for `out` is put together. */
static gw_ref result_for(const gw_exchange *x, gw_ref out)
{
    if (x->results == NULL)
        return out;
    gw_ref *result = &results_of(x, out.tile)[out.rank];
    if (result->buffer == 0)
        *result = gw_graph_working_like(x->graph, out);
    return *result;
}

/*
 * A result beyond f16 may hold many steps' worth, or be a true overflow, and no code tells which.
 * So the inputs are summed exactly at one place in each group. Returns those sums, on one rank.
 */
static gw_ref sum_probes(const gw_exchange *x, int tile, int root)
{
    const size_t count = gw_graph_tile_info(x->graph, gw_tile(x->buffers.in, root, tile)).count;
    const int ranks = gw_graph_ranks(x->graph);
    gw_ref sums = gw_no_tile();

    for (int i = 0; i < ranks; i++) {
        const int rank = (root + i) % ranks;
        const gw_ref probes =
            gw_graph_temporary(x->graph, rank, gw_divide_up(count, GW_HALF_GROUP), GW_F32);
        const gw_operand operands[] = {gw_write(probes), gw_read(results_of(x, tile)[rank]),
                                       gw_read(gw_tile(x->buffers.carry, rank, tile)),
                                       gw_read(gw_tile(x->buffers.in, rank, tile))};
        gw_graph_compute(x->graph, x->range.probe, 0, operands, 4);
        if (x->bucket != NULL)
            gw_graph_compute(x->graph, x->bucket->prepare, tile, (gw_operand[]){gw_update(probes)},
                             1);
        if (rank == root)
            sums = probes;
        else
            gw_graph_reduce(x->graph, GW_OP_SUM, sums, sums, gw_exchange_send(x, root, probes));
    }
    return sums;
}

/* A mean of finite inputs cannot overflow, so it needs no probes. */
static void narrow_results(const gw_exchange *x, int tile)
{
    const gw_collective_buffers *b = &x->buffers;
    const int ranks = gw_graph_ranks(x->graph);
    const gw_ref sums = x->is_mean ? gw_no_tile() : sum_probes(x, tile, tile % ranks);

    for (int rank = 0; rank < ranks; rank++) {
        const gw_ref out = gw_tile(b->out, rank, tile);
        const gw_ref carry = gw_tile(b->carry, rank, tile);
        const gw_operand operands[] = {
            gw_write(out), gw_read(results_of(x, tile)[rank]), gw_update(carry),
            gw_read(x->is_mean || rank == sums.rank ? sums : gw_exchange_send(x, rank, sums))};

        if (b->carry_backup.id != 0)
            gw_graph_transfer(x->graph, gw_tile(b->carry_backup, rank, tile), carry);
        gw_graph_compute(x->graph, x->range.narrow, 0, operands, x->is_mean ? 3 : 4);
        inspect(x, out, out);
    }
}

/* Follows the last node that writes the result for `out`. */
static void complete(const gw_exchange *x, gw_ref out, gw_ref finished)
{
    if (x->results == NULL)
        inspect(x, out, finished);
    else if (++x->arrivals[out.tile] == gw_graph_ranks(x->graph) && gw_graph_ok(x->graph))
        narrow_results(x, out.tile);
}

/* Completes `out` from the form in which a total travels, and returns that form. */
static gw_ref deliver(const gw_exchange *x, gw_ref out, gw_ref finished)
{
    if (is_coded(x))
        gw_graph_decode(x->graph, coding_of(x, out.tile), result_for(x, out), finished);
    complete(x, out, finished);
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
        gw_exchange_keep(x, result_for(x, out), total);
        return deliver(x, out, result_for(x, out));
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
    gw_exchange_move(x, result_for(x, out), finished);
    return deliver(x, out, result_for(x, out));
}

gw_ref gw_exchange_collect(const gw_exchange *x, gw_ref out, gw_ref sum, int tile, gw_ref code,
                           int terms)
{
    const gw_ref result = result_for(x, out);

    if (sum.buffer == 0) {
        sum = can_hold_sum(x, result) ? result : gw_graph_working_like(x->graph, out);
        gw_graph_decode(x->graph, coding_of(x, tile), sum, code);
    } else {
        gw_graph_accumulate(x->graph, coding_of(x, tile), sum, sum, code);
    }
    if (terms == gw_graph_ranks(x->graph)) {
        gw_exchange_keep(x, result, (gw_partial){.tile = tile, .values = sum});
        complete(x, out, out);
    }
    return sum;
}
