/* Sets a collective up: cuts its tensor and declares its buffers. */
#include "graphs/collectives/collective.h"

#include "base/dtype.h"
#include "codelets/reduce/values.h"
#include "graphs/collectives/alltoall.h"
#include "graphs/collectives/exchange.h"
#include "graphs/ir/builtins.h"

#include <stdlib.h>

/* Where the ranks' parts end: those of one tensor, or of each of a bucket's in turn. */
static void list_parts(const gw_collective *c, int ranks, size_t *ends)
{
    const gw_bucketing *bucket = c->bucket;

    for (int rank = 0; bucket == NULL && rank < ranks; rank++)
        ends[rank] = (rank > 0 ? ends[rank - 1] : 0) + gw_collective_slice(c, ranks, rank);
    for (size_t i = 0, first = 0; bucket != NULL && i < bucket->tensors; first = bucket->ends[i++])
        for (int rank = 0; rank < ranks; rank++)
            *ends++ = first + gw_part_end(bucket->ends[i] - first, ranks, rank);
}

static gw_status cut(gw_exchange *x)
{
    const gw_collective *c = x->c;
    const size_t block = gw_codec_grain(x->options);
    const size_t chunk = x->method.chunk / gw_dtype_size(c->type);
    const size_t tensors = c->bucket != NULL ? c->bucket->tensors : 1;

    if (!gw_collective_has_slices(c))
        return gw_stripes_make(c->bucket != NULL ? c->bucket->ends : &c->count, tensors,
                               gw_method_stripes(x->method, c, x->topology, x->options), block,
                               chunk, &x->stripes);

    const size_t parts = tensors * (size_t)x->ranks;
    if (parts > GW_MAX_TILES)
        return gw_fail(GW_ERR_GRAPH, "%zu parts pass the limit of %d tiles; lower `bucket`", parts,
                       GW_MAX_TILES);
    size_t *ends = gw_zeroed(parts, sizeof *ends);
    if (ends == NULL)
        return gw_fail_memory("a tensor's stripes");
    list_parts(c, x->ranks, ends);
    const gw_status status = gw_stripes_make(ends, parts, 0, block, chunk, &x->stripes);
    free(ends);
    return status;
}

/* Refuses at once what is sure to be too large: a rank has a node for each chunk and each code. */
static gw_status check_size(const gw_exchange *x)
{
    size_t nodes = (size_t)x->stripes.tiles;

    if (x->graph->kept == GW_ALL_RANKS && !gw_collective_is_direct(x->c))
        nodes *= 2 * ((size_t)x->ranks - 1); /* the ends of a tree's transfers */
    if (x->c->kind == GW_ALLREDUCE && x->scheme == GW_GATHERED)
        nodes *= (size_t)gw_method_coders(x->method, x->topology);
    if (nodes > GW_MAX_NODES)
        return gw_fail(GW_ERR_GRAPH, "%d chunks on %d ranks pass the limit of %d nodes",
                       x->stripes.tiles, x->ranks, GW_MAX_NODES);
    return GW_OK;
}

static gw_buffer declare_whole(const gw_exchange *x, const char *name, gw_storage storage,
                               gw_dtype type)
{
    return gw_graph_buffer_tiled(x->graph, name, storage, x->stripes.lengths, x->stripes.tiles,
                                 type);
}

/* A buffer for the whole tensor, or the first of one for each rank's part. */
static gw_buffer declare_side(const gw_exchange *x, const char *name, gw_holding holding,
                              int *stride)
{
    const gw_buffer first = {(int32_t)x->graph->buffers.count + 1};

    if (holding != GW_OWN_PART)
        return declare_whole(x, name, GW_CALLER, x->c->type);
    *stride = 1;
    for (int rank = 0; rank < x->ranks; rank++)
        gw_graph_buffer_tiled(x->graph, "part", GW_CALLER,
                              x->stripes.lengths + x->stripes.first_tile[rank],
                              gw_stripes_chunks(&x->stripes, rank), x->c->type);
    return first;
}

static void declare_tensors(gw_exchange *x)
{
    gw_collective_buffers *b = &x->buffers;
    const gw_collective *c = x->c;

    if (c->bucket != NULL) {
        b->in = b->out = declare_whole(x, "bucket", c->bucket->storage, c->type);
    } else if (c->kind == GW_BROADCAST) {
        b->in = b->out = declare_whole(x, "data", GW_CALLER, c->type);
    } else {
        b->in = declare_side(x, "in", GW_KINDS[c->kind].in, &b->in_stride);
        b->out = declare_side(x, "out", GW_KINDS[c->kind].out, &b->out_stride);
        b->scattered = !gw_collective_spreads(c);
    }
}

static void declare_states(gw_exchange *x)
{
    static const char *const names[GW_STATE_KINDS][2] = {{"value residual", "value backup"},
                                                         {"total residual", "total backup"},
                                                         {"momentum", "momentum backup"},
                                                         {"carry", "carry backup"},
                                                         {"coding error", "error backup"}};
    const bool residuals = x->buffers.coded && gw_codec_keeps_residuals(x->options);
    const bool momentum = x->options->momentum > 0;
    const bool needed[GW_STATE_KINDS] = {
        [GW_VALUE_RESIDUAL] = residuals,
        [GW_TOTAL_RESIDUAL] = residuals && x->scheme == GW_RECODED && x->c->kind == GW_ALLREDUCE,
        [GW_MOMENTUM] = momentum,
        [GW_CARRY] = x->narrows && (residuals || momentum),
        [GW_CODING_ERROR] = x->buffers.coded && gw_codec_keeps_errors(x->options),
    };

    for (gw_state_kind kind = 0; kind < GW_STATE_KINDS; kind++) {
        const gw_dtype type = gw_state_type(x->c->type, kind);
        if (needed[kind])
            x->buffers.state[kind] = declare_whole(x, names[kind][0], GW_STATE, type);
        if (needed[kind] && x->c->bucket != NULL && x->c->bucket->undoable)
            x->buffers.backups[kind] = declare_whole(x, names[kind][1], GW_STATE, type);
    }
}

static void declare_squares(gw_exchange *x)
{
    const gw_bucketing *bucket = x->c->bucket;
    const size_t *ends = bucket != NULL ? bucket->ends : &x->c->count;
    const size_t tensors = bucket != NULL ? bucket->tensors : 1;
    size_t *lengths = gw_zeroed((size_t)x->stripes.tiles, sizeof *lengths);
    if (lengths == NULL) {
        gw_graph_accept(x->graph, gw_fail_memory("an audit"));
        return;
    }

    for (size_t tile = 0, position = 0; tile < (size_t)x->stripes.tiles; tile++) {
        const size_t first = gw_squares_place(tile, gw_count_up_to(ends, tensors, position));
        position += x->stripes.lengths[tile];
        const size_t end = gw_squares_place(tile + 1, gw_count_up_to(ends, tensors, position));
        lengths[tile] = (end - first) * sizeof(gw_squares) / sizeof(double);
    }
    x->buffers.squares[0] = gw_graph_buffer_tiled(x->graph, "value squares", GW_STATE, lengths,
                                                  x->stripes.tiles, GW_F64);
    x->buffers.squares[1] =
        gw_graph_buffer_like(x->graph, "total squares", GW_STATE, x->buffers.squares[0]);
    free(lengths);
}

/* How many ranks code their values of a tile. A root that keeps the total need not. */
static int count_contributors(const gw_exchange *x)
{
    const int coders = gw_method_coders(x->method, x->topology);

    if (x->scheme == GW_RECODED && !gw_collective_spreads(x->c))
        return x->options->self ? coders : coders - 1;
    return x->scheme == GW_GATHERED ? coders : x->ranks;
}

static void declare_coding(gw_exchange *x)
{
    const gw_codec codec = gw_codec_make(x->options, x->c->type);
    const gw_bucketing alone = {.columns = &codec.rows.columns, .tensors = 1};
    const gw_bucketing *bucket = x->c->bucket != NULL ? x->c->bucket : &alone;
    gw_graph *graph = x->graph;

    x->buffers.coded = true;
    x->buffers.contributors = count_contributors(x);
    /* A code shows neither an overflow in narrowing to 16 bits, nor how large a stale result is. */
    x->inspects_code = codec.kind->is_finite != NULL && x->scheme != GW_GATHERED &&
                       x->c->kind == GW_ALLREDUCE && codec.warmup == 0 &&
                       codec.type == x->c->type && x->options->staleness == 0;
    x->coding = gw_graph_add_coding(graph, x->options, x->c->type);
    x->coding_by_tile = bucket->tensors > 1 || bucket->columns[0] > 0;
    for (size_t tile = 0, position = 0; tile < (size_t)x->stripes.tiles && gw_graph_ok(graph);
         position += x->stripes.lengths[tile++]) {
        if (x->coding_by_tile)
            gw_graph_add_codec(graph, gw_codec_at(codec, bucket->ends, bucket->columns,
                                                  bucket->tensors, position));
        /* A registered codec could give other lengths on another rank. */
        const gw_codec *its = &graph->codings.at[graph->codings.count - 1];
        graph->hash =
            gw_hash_number(graph->hash, gw_code_shape(its, x->stripes.lengths[tile]).count);
    }
    if (bucket->tensors > 1)
        graph->hash = gw_hash(graph->hash, bucket->ends, bucket->tensors * sizeof *bucket->ends);
    if (x->options->audit)
        declare_squares(x);
}

gw_status gw_build_collective(gw_graph *graph, const gw_topology *topology, const gw_collective *c,
                              const gw_options *options, gw_collective_buffers *buffers)
{
    static const gw_op ops[] = {[GW_REDUCE_SUM] = GW_OP_SUM,
                                [GW_REDUCE_MEAN] = GW_OP_SUM,
                                [GW_REDUCE_MAX] = GW_OP_MAX,
                                [GW_REDUCE_MIN] = GW_OP_MIN};
    const int divisor = options->op == GW_REDUCE_MEAN ? topology->ranks : 1;
    gw_exchange x = {graph, topology, c, options, topology->ranks, ops[options->op], divisor};

    x.method = (gw_method){options->algo, options->chunk};
    gw_status status = options->algo == GW_ALGO_AUTO || options->chunk == 0
                           ? gw_method_choose(topology, c, options, &x.method)
                           : gw_collective_check(c, x.ranks, options);
    if (status == GW_OK && c->kind == GW_ALLTOALL)
        return gw_build_alltoall(graph, c, x.method.chunk, buffers);
    if (status == GW_OK) {
        x.scheme = gw_method_scheme(x.method, c, topology, options);
        status = cut(&x);
    }
    if (status == GW_OK)
        status = check_size(&x);
    if (status == GW_OK) {
        declare_tensors(&x);
        if (gw_method_codes(x.method, topology, options))
            declare_coding(&x);
        x.narrows = c->type == GW_F16 && c->range.narrow.id != 0 && gw_collective_reduces(c) &&
                    (x.buffers.coded || options->momentum > 0);
        declare_states(&x);
        x.buffers.weighs_in_sums = c->bucket != NULL && gw_dtype_working(c->type) != c->type &&
                                   x.op == GW_OP_SUM && x.ranks > 1 && !x.buffers.coded &&
                                   options->momentum == 0;
        gw_build_rounds(&x);
    }
    *buffers = x.buffers;
    gw_stripes_free(&x.stripes);
    return status == GW_OK ? gw_graph_status(graph) : status;
}
