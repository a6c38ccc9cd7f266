/* Sets a collective up: cuts its tensor, finds its trees and declares its buffers. */
#include "graphs/collectives/collective.h"

#include "base/dtype.h"
#include "codelets/reduce/values.h"
#include "graphs/collectives/bucket.h"
#include "graphs/collectives/rounds.h"
#include "graphs/ir/steps.h"

#include <stdlib.h>

static gw_status check_codec(const gw_collective *c, int ranks, const gw_options *options)
{
    const char *name = gw_options_choice("codec", (int)options->codec);
    const char *op = gw_options_choice("op", (int)options->op);
    const bool sums = options->op == GW_REDUCE_SUM || options->op == GW_REDUCE_MEAN;
    const gw_codec_class *kind = gw_codec_class_of(options->codec);

    if (!sums && options->codec != GW_CODEC_NONE)
        return gw_fail(GW_ERR_OPTION, "op=%s cannot use codec=%s: codecs apply to sum and mean", op,
                       name);
    if (!sums && options->momentum > 0)
        return gw_fail(GW_ERR_OPTION, "op=%s cannot use momentum: it applies to sum and mean", op);
    if (kind->scheme == GW_GATHERED && (size_t)ranks * (size_t)ranks > GW_MAX_NODES / 2)
        return gw_fail(GW_ERR_UNSUPPORTED,
                       "codec=%s gives every rank every other's code, which on %d ranks passes "
                       "the limit of %d nodes",
                       name, ranks, GW_MAX_NODES);
    return gw_codec_check(options, c->type);
}

gw_status gw_collective_check(const gw_collective *c, int ranks, const gw_options *options)
{
    gw_status status = gw_dtype_check(c->type, c->count);

    if (status == GW_OK && gw_collective_reduces(c))
        status = gw_dtype_check_arithmetic(c->type);
    if (status == GW_OK && (c->root < 0 || c->root >= ranks))
        status = gw_fail(GW_ERR_ARGUMENT, "root %d is not one of the %d ranks", c->root, ranks);
    return status == GW_OK ? check_codec(c, ranks, options) : status;
}

static gw_status cut_tensor(gw_builder *b, int count, size_t block, size_t chunk)
{
    const gw_collective *c = b->c;
    size_t *sizes = gw_zeroed((size_t)count, sizeof *sizes);
    if (sizes == NULL)
        return gw_fail_memory("a tensor's stripes");

    for (int stripe = 0; stripe < count; stripe++)
        sizes[stripe] = gw_collective_has_parts(c)
                            ? gw_collective_part(c, b->ranks, stripe)
                            : gw_stripe_length(c->count, block, count, stripe);
    const gw_status status = gw_stripes_make(sizes, count, block, chunk, &b->stripes);
    free(sizes);
    return status;
}

static gw_status cut(gw_builder *b, gw_method method, const gw_options *options)
{
    const gw_collective *c = b->c;
    const int count = gw_method_stripes(method, c, b->ranks, options);
    const size_t block = gw_codec_grain(options);
    const size_t chunk = method.chunk / gw_dtype_size(c->type);
    const gw_status status = c->bucket != NULL
                                 ? gw_bucket_cut(c->bucket, count, block, chunk, &b->stripes)
                                 : cut_tensor(b, count, block, chunk);

    const size_t transfers = c->kind == GW_GATHER ? 1 : (size_t)b->ranks - 1;
    if (status == GW_OK && (size_t)b->stripes.tiles * transfers > GW_MAX_NODES)
        return gw_fail(GW_ERR_GRAPH, "%d chunks on %d ranks pass the limit of %d nodes",
                       b->stripes.tiles, b->ranks, GW_MAX_NODES);
    return status;
}

static size_t raw_bytes_sent(const gw_builder *b, const gw_lane *l)
{
    const gw_stripes *stripes = &b->stripes;
    size_t sends = 0;
    size_t values = 0;

    for (int i = 0; i < b->ranks - 1; i++)
        sends += (size_t)(l->trees.up[i].from == b->x.graph->kept) +
                 (l->trees.down[i].from == b->x.graph->kept);
    for (int k = 0; k < gw_stripes_chunks(stripes, l->stripe); k++)
        values += stripes->lengths[stripes->first_tile[l->stripe] + k];
    return sends * values * gw_dtype_size(b->c->type);
}

static gw_status open_lanes(gw_builder *b, gw_method method, const gw_options *options)
{
    const gw_topology *topology = b->topology;
    /* A gather's chunks go straight to the root, which is all that its lanes hold. */
    const bool has_trees = b->c->kind != GW_GATHER;
    const size_t width = (size_t)b->ranks;
    const size_t lanes = (size_t)GW_MIN(b->stripes.count, b->stripes.tiles);

    b->algo = method.algo;
    b->lanes = gw_zeroed(lanes, sizeof *b->lanes);
    b->hops = gw_zeroed(2 * width * (has_trees ? lanes + 1 : 1), sizeof *b->hops);
    b->partials = gw_zeroed(has_trees ? lanes * width : width, sizeof *b->partials);
    b->copies = gw_zeroed(2 * width, sizeof *b->copies);
    if (b->lanes == NULL || b->hops == NULL || b->partials == NULL || b->copies == NULL)
        return gw_fail_memory("a collective's trees");

    for (int stripe = 0; stripe < b->stripes.count; stripe++) {
        if (gw_stripes_chunks(&b->stripes, stripe) == 0)
            continue;
        const size_t at = has_trees ? (size_t)b->active * width : 0;
        gw_lane *l = &b->lanes[b->active++];
        *l = (gw_lane){.stripe = stripe,
                       .root = gw_method_root(method, b->c, topology, stripe, b->stripes.count),
                       .held = b->partials + at};
        if (has_trees) {
            l->trees = (gw_trees){b->hops + 2 * (at + width), b->hops + 2 * (at + width) + width,
                                  gw_codec_class_of(options->codec)->longest_arc};
            gw_algorithm_trees(method.algo, topology, l->root, l->trees);
            b->x.buffers.raw_bytes_sent += raw_bytes_sent(b, l);
        }
    }
    return GW_OK;
}

static gw_buffer declare_whole(const gw_builder *b, const char *name, gw_storage storage,
                               gw_dtype type)
{
    return gw_graph_buffer_tiled(b->x.graph, name, storage, b->stripes.lengths, b->stripes.tiles,
                                 type);
}

static void declare_tensors(gw_builder *b)
{
    gw_collective_buffers *buffers = &b->x.buffers;
    const gw_bucketing *bucket = b->c->bucket;

    if (bucket != NULL)
        buffers->in = buffers->out = declare_whole(b, "bucket", bucket->storage, b->c->type);
    if (bucket == NULL && gw_collective_reduces(b->c))
        buffers->in = declare_whole(b, "in", GW_CALLER, b->c->type);
    if (bucket == NULL && b->c->kind != GW_REDUCE_SCATTER)
        buffers->out = declare_whole(b, "out", GW_CALLER, b->c->type);
    for (int rank = 0; gw_collective_has_parts(b->c) && rank < b->ranks; rank++) {
        const gw_buffer part = gw_graph_buffer_tiled(
            b->x.graph, "part", GW_CALLER, b->stripes.lengths + b->stripes.first_tile[rank],
            gw_stripes_chunks(&b->stripes, rank), b->c->type);
        if (rank == 0)
            buffers->first_part = part;
    }
}

static gw_buffer declare_state(const gw_builder *b, const char *name, bool needed)
{
    return needed ? declare_whole(b, name, GW_STATE, gw_dtype_working(b->c->type)) : (gw_buffer){0};
}

static void declare_states(gw_builder *b, const gw_options *options)
{
    gw_collective_buffers *buffers = &b->x.buffers;
    const bool undoable = b->c->bucket != NULL && b->c->bucket->undoable;
    const bool values = buffers->coded && gw_codec_keeps_residuals(options);
    const bool totals = values && b->x.scheme == GW_RECODED;

    buffers->value_residual = declare_state(b, "value residual", values);
    buffers->total_residual = declare_state(b, "total residual", totals);
    buffers->momentum = declare_state(b, "momentum", options->momentum > 0);
    buffers->value_backup = declare_state(b, "value backup", undoable && values);
    buffers->total_backup = declare_state(b, "total backup", undoable && totals);
    buffers->momentum_backup =
        declare_state(b, "momentum backup", undoable && options->momentum > 0);

    if (b->c->kind != GW_ALLREDUCE || b->c->type != GW_F16 || b->c->range.narrow.id == 0 ||
        !(values || options->momentum > 0))
        return;
    buffers->carry = declare_state(b, "carry", true);
    buffers->carry_backup = declare_state(b, "carry backup", undoable);
    b->x.results = gw_zeroed((size_t)b->stripes.tiles * (size_t)b->ranks, sizeof *b->x.results);
    b->x.arrivals = gw_zeroed((size_t)b->stripes.tiles, sizeof *b->x.arrivals);
    if (b->x.results == NULL || b->x.arrivals == NULL)
        gw_graph_accept(b->x.graph, gw_fail_memory("a collective's results"));
}

static void declare_squares(gw_builder *b)
{
    const gw_bucketing *bucket = b->c->bucket;
    const size_t *ends = bucket != NULL ? bucket->ends : &b->c->count;
    const size_t tensors = bucket != NULL ? bucket->tensors : 1;
    size_t *lengths = gw_zeroed((size_t)b->stripes.tiles, sizeof *lengths);
    if (lengths == NULL) {
        gw_graph_accept(b->x.graph, gw_fail_memory("an audit"));
        return;
    }

    for (size_t tile = 0, position = 0; tile < (size_t)b->stripes.tiles; tile++) {
        const size_t first = gw_squares_place(tile, gw_count_up_to(ends, tensors, position));
        position += b->stripes.lengths[tile];
        const size_t end = gw_squares_place(tile + 1, gw_count_up_to(ends, tensors, position));
        lengths[tile] = (end - first) * sizeof(gw_squares) / sizeof(double);
    }
    b->x.buffers.value_squares = gw_graph_buffer_tiled(b->x.graph, "value squares", GW_STATE,
                                                       lengths, b->stripes.tiles, GW_F64);
    b->x.buffers.total_squares =
        gw_graph_buffer_like(b->x.graph, "total squares", GW_STATE, b->x.buffers.value_squares);
    free(lengths);
}

static void declare_coding(gw_builder *b, gw_method method, const gw_options *options)
{
    const gw_codec codec = gw_codec_make(options, b->c->type);
    const bool by_host = method.algo == GW_ALGO_HIERARCHICAL && codec.kind->scheme == GW_GATHERED;

    b->x.buffers.coded = true;
    b->x.buffers.contributors = by_host ? b->topology->hosts : b->ranks;
    b->x.scheme = codec.kind->scheme;
    /* A code shows neither an overflow in narrowing to 16 bits, nor how large a stale result is. */
    b->x.inspects_code = codec.kind->is_finite != NULL && codec.kind->scheme != GW_GATHERED &&
                         codec.warmup == 0 && codec.type == b->c->type && options->staleness == 0;
    b->x.coding = gw_graph_add_coding(b->x.graph, options, b->c->type);
    if (b->c->bucket != NULL)
        gw_bucket_add_codings(b->x.graph, b->c->bucket, b->x.coding, &b->stripes);
    if (options->audit)
        declare_squares(b);
}

gw_status gw_build_collective(gw_graph *graph, const gw_topology *topology, const gw_collective *c,
                              const gw_options *options, gw_collective_buffers *buffers)
{
    static const gw_op ops[] = {[GW_REDUCE_SUM] = GW_OP_SUM,
                                [GW_REDUCE_MEAN] = GW_OP_SUM,
                                [GW_REDUCE_MAX] = GW_OP_MAX,
                                [GW_REDUCE_MIN] = GW_OP_MIN};
    gw_builder b = {
        .x = {.graph = graph,
              .routes = options->relay == GW_RELAY_ON ? topology : NULL,
              .op = ops[options->op],
              .divisor = options->op == GW_REDUCE_MEAN ? topology->ranks : 1,
              .momentum = options->momentum,
              .bucket = c->bucket,
              .range = c->range,
              .is_mean = options->op == GW_REDUCE_MEAN,
              .buffers.audited = options->audit},
        .topology = topology,
        .c = c,
        .ranks = topology->ranks,
        .self = options->self,
    };
    const bool has_user_kernels = graph->has_user_kernels;
    gw_method method;

    gw_status status = gw_method_choose(topology, c, options, &method);
    if (status == GW_OK)
        status = cut(&b, method, options);
    if (status == GW_OK)
        status = open_lanes(&b, method, options);
    if (status == GW_OK) {
        declare_tensors(&b);
        if (gw_method_codes(method, topology, options))
            declare_coding(&b, method, options);
        declare_states(&b, options);
        b.x.buffers.weighs_in_sums = c->bucket != NULL && gw_dtype_working(c->type) != c->type &&
                                     b.x.op == GW_OP_SUM && b.ranks > 1 && !b.x.buffers.coded &&
                                     options->momentum == 0;
        gw_build_rounds(&b);
    }

    /* Those of `c` cannot fail, so a step needs no verdict for them. */
    graph->has_user_kernels = has_user_kernels;
    *buffers = b.x.buffers;
    free(b.x.results);
    free(b.x.arrivals);
    free(b.lanes);
    free(b.hops);
    free(b.partials);
    free(b.copies);
    gw_stripes_free(&b.stripes);
    return status == GW_OK ? gw_graph_status(graph) : status;
}
