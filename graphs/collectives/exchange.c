#include "graphs/collectives/exchange.h"

#include "base/dtype.h"
#include "codelets/reduce/half.h"
#include "graphs/ir/builtins.h"
#include "graphs/ir/parts.h"

static gw_coding coding_of(const gw_exchange *x, const gw_chunk *chunk)
{
    return (gw_coding){x->coding.id + (x->coding_by_tile ? 1 + chunk->tile : 0)};
}

static gw_ref tile_in(const gw_exchange *x, gw_buffer buffer, const gw_chunk *chunk)
{
    return buffer.id != 0 ? gw_tile(buffer, x->rank, chunk->tile) : gw_no_tile();
}

static gw_ref move_code(const gw_exchange *x, const gw_chunk *chunk, gw_route route, gw_ref code)
{
    const gw_codec *codec = &x->graph->codings.at[coding_of(x, chunk).id - 1];
    return gw_graph_move(x->graph, x->rank, route, gw_no_tile(), code,
                         gw_code_shape(codec, chunk->count));
}

/*
 * In an undoable bucket, a step uses no more of a tile of state than the sum over the ranks can
 * hold. If that overflowed, the step would be undone, and so would all after it.
 */
static void guard_state(const gw_exchange *x, gw_kernel kernel, gw_ref state, gw_operand backup)
{
    if (backup.tile.buffer != 0)
        gw_graph_compute(x->graph, kernel, 0, (gw_operand[]){gw_update(state), backup}, 2);
}

static gw_ref encode(const gw_exchange *x, const gw_chunk *chunk, bool is_total, gw_ref errors)
{
    const gw_collective_buffers *b = &x->buffers;
    const gw_state_kind kind = is_total ? GW_TOTAL_RESIDUAL : GW_VALUE_RESIDUAL;
    const gw_ref backup = tile_in(x, b->backups[kind], chunk);
    const gw_encoding encoding = {
        .coding = coding_of(x, chunk),
        .src = chunk->values,
        .residual = tile_in(x, b->state[kind], chunk),
        .errors = errors,
        .position = gw_graph_find_buffer(x->graph, b->in.id)->starts[chunk->tile],
        .stage = is_total,
        .forwards = chunk->has_terms,
        .squares = tile_in(x, b->squares[is_total], chunk),
    };

    guard_state(x, x->c->range.clamp, encoding.residual, gw_write(backup));
    const gw_ref code = gw_graph_encode_as(x->graph, encoding);
    guard_state(x, x->c->range.unclamp, encoding.residual, gw_read(backup));
    return code;
}

gw_ref gw_exchange_encode(const gw_exchange *x, const gw_chunk *chunk, bool is_total)
{
    const gw_ref errors = tile_in(x, x->buffers.state[GW_CODING_ERROR], chunk);
    const gw_ref backup = tile_in(x, x->buffers.backups[GW_CODING_ERROR], chunk);

    if (backup.buffer != 0)
        gw_graph_transfer(x->graph, backup, errors);
    return encode(x, chunk, is_total, errors);
}

/* On the way up */

static void prepare(const gw_exchange *x, const gw_chunk *chunk, gw_ref values)
{
    if (x->c->bucket != NULL)
        gw_graph_compute(x->graph, x->c->bucket->prepare, chunk->tile,
                         (gw_operand[]){gw_update(values)}, 1);
}

/* A bucket's weight could make a half overflow, so it is applied to a copy if one is needed anyway.
 */
static bool widens_input(const gw_exchange *x)
{
    return x->buffers.state[GW_MOMENTUM].id != 0 || (x->c->bucket != NULL && x->buffers.coded);
}

void gw_exchange_take_input(const gw_exchange *x, gw_chunk *chunk)
{
    const gw_ref velocity = tile_in(x, x->buffers.state[GW_MOMENTUM], chunk);
    const gw_ref backup = tile_in(x, x->buffers.backups[GW_MOMENTUM], chunk);

    if (x->narrows && gw_exchange_gets_result(x, chunk))
        chunk->result = gw_graph_working_like(x->graph, chunk->out);
    chunk->values = tile_in(x, x->buffers.in, chunk);
    if (x->c->bucket != NULL && x->c->bucket->fetch.id != 0)
        gw_graph_compute(x->graph, x->c->bucket->fetch, chunk->tile,
                         (gw_operand[]){gw_write(chunk->values)}, 1);
    if (x->c->bucket != NULL && widens_input(x))
        chunk->values = gw_graph_widen(x->graph, chunk->values, GW_PRIORITY_NORMAL);
    prepare(x, chunk, chunk->values);
    if (velocity.buffer != 0) {
        guard_state(x, x->c->range.clamp, velocity, gw_write(backup));
        chunk->values = gw_graph_momentum(x->graph, x->options->momentum, chunk->values, velocity);
        guard_state(x, x->c->range.unclamp, velocity, gw_read(backup));
    }
    if (x->scheme == GW_MERGED)
        chunk->values = gw_exchange_encode(x, chunk, false);
}

/* A sum of halves needs f32, but their maximum or minimum is one of them. */
static bool can_hold_sum(const gw_exchange *x, gw_ref tile)
{
    return tile.buffer != 0 && (x->op != GW_OP_SUM || !gw_graph_is_half(x->graph, tile));
}

/* Where the chunk's next values go, since the input is never written. `spare` may be no tile. */
static gw_ref next_home(const gw_exchange *x, const gw_chunk *chunk, gw_ref spare)
{
    if (chunk->values.buffer != x->buffers.in.id)
        return chunk->values;
    if (chunk->sums_in_out && can_hold_sum(x, chunk->out))
        return chunk->out;
    return can_hold_sum(x, spare) ? spare : gw_graph_working_like(x->graph, chunk->values);
}

void gw_exchange_code_own(const gw_exchange *x, gw_chunk *chunk)
{
    if (!x->buffers.coded || x->scheme == GW_MERGED || chunk->own_is_coded)
        return;
    /* A rank keeps one error of each value, and the total's needs it more. */
    const gw_ref code = encode(x, chunk, false, gw_no_tile());
    chunk->values = next_home(x, chunk, gw_no_tile());
    chunk->own_is_coded = true;
    gw_graph_decode(x->graph, coding_of(x, chunk), chunk->values, code);
}

/* How a rank's values travel without a codec: as its input is, or as a partial sum. */
static gw_tile_info shape_of_term(const gw_exchange *x, const gw_chunk *chunk, bool is_input)
{
    const bool is_wide = x->op == GW_OP_SUM && (!is_input || widens_input(x));
    return (gw_tile_info){.type = is_wide ? gw_dtype_working(x->c->type) : x->c->type,
                          .count = chunk->count};
}

/* `stays` if the sum will not travel. Even then, a bucket reads it again to inspect it. */
static void combine(const gw_exchange *x, gw_ref sum, gw_term a, gw_term b, bool stays)
{
    const uint64_t ranks = (uint32_t)a.input_of | (uint64_t)(uint32_t)b.input_of << 32;

    if (x->buffers.weighs_in_sums && (a.input_of >= 0 || b.input_of >= 0))
        gw_graph_compute(x->graph, x->c->bucket->weighted_sum, (int64_t)ranks,
                         (gw_operand[]){gw_write(sum), gw_read(a.tile), gw_read(b.tile)}, 3);
    else
        gw_graph_reduce_as(x->graph, x->op, sum, a.tile, b.tile, stays && x->c->bucket == NULL);
}

static void add_exactly(const gw_exchange *x, gw_chunk *chunk, gw_hop hop)
{
    const gw_term own = {chunk->values, chunk->has_terms ? -1 : x->rank};
    const gw_ref received = gw_graph_move(x->graph, x->rank, hop.route, gw_no_tile(), own.tile,
                                          shape_of_term(x, chunk, hop.from_leaf));
    if (x->rank != hop.route.to)
        return;

    chunk->values = next_home(x, chunk, received);
    combine(x, chunk->values, own, (gw_term){received, hop.from_leaf ? hop.route.from : -1}, false);
}

static void add_coded(const gw_exchange *x, gw_chunk *chunk, gw_hop hop)
{
    const gw_ref base = chunk->values;
    const bool encodes = x->rank == hop.route.from && x->scheme != GW_MERGED;
    const gw_ref code =
        move_code(x, chunk, hop.route, encodes ? gw_exchange_encode(x, chunk, false) : base);
    if (x->rank != hop.route.to)
        return;

    if (x->scheme == GW_MERGED) {
        const bool is_last = hop.order == x->ranks - 2;
        gw_graph_merge(x->graph, coding_of(x, chunk), base, code, is_last ? x->divisor : 1);
    } else {
        chunk->values = next_home(x, chunk, gw_no_tile());
        gw_graph_accumulate(x->graph, coding_of(x, chunk), chunk->values, base, code);
    }
}

void gw_exchange_add(const gw_exchange *x, gw_chunk *chunk, gw_hop hop)
{
    if (x->scheme == GW_MERGED || (x->buffers.coded && !hop.exact))
        add_coded(x, chunk, hop);
    else
        add_exactly(x, chunk, hop);
    chunk->has_terms |= x->rank == hop.route.to;
}

gw_ref gw_exchange_move_term(const gw_exchange *x, const gw_chunk *chunk, gw_route route,
                             gw_ref term)
{
    return x->buffers.coded ? move_code(x, chunk, route, term)
                            : gw_graph_move(x->graph, x->rank, route, gw_no_tile(), term,
                                            shape_of_term(x, chunk, true));
}

static gw_ref home_of_total(const gw_exchange *x, const gw_chunk *chunk)
{
    return can_hold_sum(x, chunk->result) ? chunk->result
                                          : gw_graph_working_like(x->graph, chunk->out);
}

/* The output may be the input, so it is written only once the rank's own term has been read. */
static void collect_exactly(const gw_exchange *x, gw_chunk *chunk, gw_term term)
{
    const gw_term before = {chunk->values, term.input_of == 1 ? 0 : -1};

    if (term.input_of == 0) {
        chunk->values = term.tile;
        return;
    }
    if (term.input_of == x->ranks - 1 && can_hold_sum(x, chunk->result))
        chunk->values = chunk->result;
    else if (term.input_of == 1)
        chunk->values = gw_graph_temporary_as(x->graph, x->rank, shape_of_term(x, chunk, false));
    combine(x, chunk->values, before, term, true);
}

/* If the codec can decode two codes in one pass, the first waits for the second. */
static void collect_code(const gw_exchange *x, gw_chunk *chunk, gw_ref code)
{
    const gw_coding coding = coding_of(x, chunk);
    const gw_ref before = chunk->values;

    if (before.buffer == 0 && gw_codec_class_of(x->options->codec)->decode_pair != NULL) {
        chunk->values = code;
        chunk->awaits_pair = true;
    } else if (before.buffer == 0) {
        chunk->values = home_of_total(x, chunk);
        gw_graph_decode_as(x->graph, coding, chunk->values, code, false);
    } else if (chunk->awaits_pair) {
        /* A bucket inspects its results. */
        const bool is_final = x->buffers.contributors == 2 && x->c->bucket == NULL;
        chunk->values = home_of_total(x, chunk);
        chunk->awaits_pair = false;
        gw_graph_decode_pair(x->graph, coding, chunk->values, before, code, is_final);
    } else {
        gw_graph_accumulate(x->graph, coding, before, before, code);
    }
}

void gw_exchange_collect(const gw_exchange *x, gw_chunk *chunk, gw_term term)
{
    if (x->buffers.coded)
        collect_code(x, chunk, term.tile);
    else
        collect_exactly(x, chunk, term);
}

/* On the way down */

/* What a bucket does with a chunk once its output is final. */
static void conclude(const gw_exchange *x, const gw_chunk *chunk)
{
    const gw_bucketing *bucket = x->c->bucket;

    if (bucket == NULL)
        return;
    gw_graph_compute(x->graph, bucket->inspect, chunk->tile,
                     (gw_operand[]){gw_read(x->inspects_code ? chunk->values : chunk->out)}, 1);
    if (bucket->store.id != 0)
        gw_graph_compute(x->graph, bucket->store, chunk->tile, (gw_operand[]){gw_read(chunk->out)},
                         1);
}

/* Gives the rank its result, which is in the chunk's values or, if `is_code`, is their decoding. */
static void deliver(const gw_exchange *x, const gw_chunk *chunk, bool is_code)
{
    if (is_code)
        gw_graph_decode(x->graph, coding_of(x, chunk), chunk->result, chunk->values);
    if (!x->narrows)
        conclude(x, chunk);
    else if (!gw_exchange_needs_probes(x))
        gw_exchange_narrow(x, chunk, gw_no_tile());
}

/* Puts a total into the result without coding it again. */
static void keep(const gw_exchange *x, const gw_chunk *chunk)
{
    if (x->scheme == GW_MERGED) {
        gw_graph_decode(x->graph, coding_of(x, chunk), chunk->result, chunk->values);
    } else {
        /* Only a lone rank's total is its input, and that is divided by 1. */
        gw_graph_divide(x->graph, chunk->values, x->divisor);
        gw_graph_convert(x->graph, chunk->result, chunk->values);
    }
}

void gw_exchange_finish(const gw_exchange *x, gw_chunk *chunk)
{
    const bool is_code = x->buffers.coded && x->scheme != GW_GATHERED && x->c->kind == GW_ALLREDUCE;

    if (!is_code) {
        keep(x, chunk);
        chunk->values = chunk->result;
    } else if (x->scheme == GW_RECODED) {
        /* The root decodes its own code too, so that all ranks have the same bits. */
        gw_graph_divide(x->graph, chunk->values, x->divisor);
        chunk->values = gw_exchange_encode(x, chunk, true);
    }
    deliver(x, chunk, is_code);
}

void gw_exchange_pass(const gw_exchange *x, gw_chunk *chunk, gw_route route)
{
    const gw_tile_info shape = {.type = x->narrows ? GW_F32 : x->c->type, .count = chunk->count};

    chunk->values = x->buffers.coded ? move_code(x, chunk, route, chunk->values)
                                     : gw_graph_move(x->graph, x->rank, route, chunk->result,
                                                     chunk->values, shape);
    if (x->rank == route.to)
        deliver(x, chunk, x->buffers.coded);
}

gw_ref gw_exchange_locate(const gw_exchange *x, const gw_chunk *chunk)
{
    const gw_ref places =
        gw_graph_temporary(x->graph, x->rank, gw_divide_up(chunk->count, GW_HALF_GROUP), GW_F32);
    const gw_ref carry = tile_in(x, x->buffers.state[GW_CARRY], chunk);
    const gw_operand operands[] = {gw_write(places), gw_read(chunk->result), gw_read(carry)};

    gw_graph_compute(x->graph, x->c->range.locate, 0, operands, carry.buffer != 0 ? 3 : 2);
    return places;
}

void gw_exchange_probe(const gw_exchange *x, const gw_chunk *chunk, gw_ref places)
{
    const gw_operand operands[] = {gw_update(places), gw_read(tile_in(x, x->buffers.in, chunk))};

    gw_graph_compute(x->graph, x->c->range.probe, 0, operands, 2);
    prepare(x, chunk, places);
}

void gw_exchange_narrow(const gw_exchange *x, const gw_chunk *chunk, gw_ref sums)
{
    const gw_ref carry = tile_in(x, x->buffers.state[GW_CARRY], chunk);
    const gw_ref backup = tile_in(x, x->buffers.backups[GW_CARRY], chunk);
    gw_operand operands[4] = {gw_write(chunk->out), gw_read(chunk->result)};
    int count = 2;

    if (carry.buffer != 0)
        operands[count++] = gw_update(carry);
    if (sums.buffer != 0)
        operands[count++] = gw_read(sums);
    if (backup.buffer != 0)
        gw_graph_transfer(x->graph, backup, carry);
    gw_graph_compute(x->graph, x->c->range.narrow, carry.buffer != 0, operands, count);
    conclude(x, chunk);
}
