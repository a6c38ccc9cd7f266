/*
 * Builds a collective's graph from its algorithm's trees.
 *
 * A round takes one chunk of every stripe through its trees, and all stripes make their n-th hop
 * before any makes its next. So the program's order is also a good order to work in, which
 * matters because it decides which temporaries share memory.
 */
#include "graphs/collective.h"

#include "base/dtype.h"
#include "graphs/bucket.h"
#include "graphs/exchange.h"
#include "graphs/graph.h"
#include "graphs/stripes.h"

#include <stdlib.h>

/* A stripe's passage through its trees. */
typedef struct lane {
    int stripe, root;
    gw_trees trees;
    gw_partial *held; /* by rank */
    bool root_is_coded;
} lane;

typedef struct builder {
    gw_exchange x;
    const gw_collective *c;
    int ranks;
    bool self;
    gw_stripes stripes;

    lane *lanes; /* those that still have chunks come first */
    int active;
    gw_hop *hops;
    gw_partial *partials;
} builder;

gw_status gw_collective_check(const gw_collective *c, int ranks, const gw_options *options)
{
    gw_status status = gw_dtype_check(c->type, c->count);

    if (status == GW_OK && gw_collective_reduces(c))
        status = gw_dtype_check_arithmetic(c->type);
    if (status == GW_OK && (c->root < 0 || c->root >= ranks))
        status = gw_fail(GW_ERR_ARGUMENT, "root %d is not one of the %d ranks", c->root, ranks);
    if (status == GW_OK && options->codec != GW_CODEC_NONE &&
        (options->op == GW_REDUCE_MAX || options->op == GW_REDUCE_MIN))
        status = gw_fail(GW_ERR_OPTION, "op=%s cannot use codec=%s: codecs apply to sum and mean",
                         gw_options_choice("op", (int)options->op),
                         gw_options_choice("codec", (int)options->codec));
    return status;
}

/* Tiles */

static gw_ref part_tile(const builder *b, const lane *l, int round)
{
    return gw_tile(gw_part_buffer(&b->x.buffers, l->stripe), l->stripe, round);
}

static gw_ref out_tile(const builder *b, const lane *l, int rank, int round)
{
    if (b->c->kind == GW_REDUCE_SCATTER)
        return part_tile(b, l, round);
    return gw_tile(b->x.buffers.out, rank, b->stripes.first_tile[l->stripe] + round);
}

/* Rounds */

static void take_inputs(const builder *b, lane *l, int round)
{
    const int tile = b->stripes.first_tile[l->stripe] + round;

    for (int rank = 0; rank < b->ranks; rank++)
        l->held[rank] = gw_exchange_own(&b->x, rank, tile);
    /* A total that will be coded is better kept in a temporary, which stays in the cache. */
    if (b->x.coding.id == 0 || b->c->kind == GW_REDUCE_SCATTER)
        l->held[l->root].home = out_tile(b, l, l->root, round);
    l->root_is_coded = false;
}

static void hop_up(const builder *b, lane *l, gw_hop hop)
{
    if (b->self && hop.to == l->root && !hop.exact && !l->root_is_coded) {
        gw_exchange_code_own(&b->x, &l->held[l->root]);
        l->root_is_coded = true;
    }
    gw_exchange_add(&b->x, &l->held[hop.to], l->held[hop.from], hop.exact);
}

/* Puts the chunk into the root's output, and leaves with the root what it passes down. */
static void reach_root(const builder *b, lane *l, int round)
{
    const gw_ref out = out_tile(b, l, l->root, round);
    gw_partial *root = &l->held[l->root];

    if (b->c->kind == GW_ALLREDUCE) {
        root->values = gw_exchange_finish(&b->x, out, *root);
    } else if (b->c->kind == GW_REDUCE_SCATTER) {
        gw_exchange_keep(&b->x, out, *root);
    } else {
        root->values = b->c->kind == GW_BROADCAST ? out : part_tile(b, l, round);
        gw_exchange_move(&b->x, out, root->values);
    }
}

static void build_round(const builder *b, int round)
{
    lane *const end = b->lanes + b->active;
    const int hops_up = gw_collective_reduces(b->c) ? b->ranks - 1 : 0;
    const int hops_down =
        b->c->kind == GW_REDUCE_SCATTER || b->c->kind == GW_GATHER ? 0 : b->ranks - 1;

    for (lane *l = b->lanes; l < end; l++) {
        if (gw_collective_reduces(b->c))
            take_inputs(b, l, round);
        if (hops_up == 0)
            reach_root(b, l, round);
    }
    for (int i = 0; i < hops_up; i++) {
        for (lane *l = b->lanes; l < end; l++) {
            hop_up(b, l, l->trees.up[i]);
            if (i == hops_up - 1)
                reach_root(b, l, round);
        }
    }
    for (int i = 0; i < hops_down; i++) {
        for (lane *l = b->lanes; l < end; l++) {
            const gw_hop hop = l->trees.down[i];
            l->held[hop.to].values =
                gw_exchange_pass(&b->x, out_tile(b, l, hop.to, round), l->held[hop.from].values);
        }
    }
}

static void drop_finished_lanes(builder *b, int round)
{
    int kept = 0;
    for (int i = 0; i < b->active; i++)
        if (round < gw_stripes_chunks(&b->stripes, b->lanes[i].stripe))
            b->lanes[kept++] = b->lanes[i];
    b->active = kept;
}

/* Set-up */

static gw_status cut_tensor(builder *b, int count, size_t block, size_t chunk)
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

static gw_status cut(builder *b, gw_method method, const gw_options *options)
{
    const gw_collective *c = b->c;
    const int count = gw_method_stripes(method, c, b->ranks, options);
    const size_t block = options->codec != GW_CODEC_NONE ? options->block : 1;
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

static size_t raw_bytes_sent(const builder *b, const lane *l)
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

static gw_status open_lanes(builder *b, const gw_topology *topology, gw_method method)
{
    /* A gather's chunks go straight to the root, which is all that its lanes hold. */
    const bool has_trees = b->c->kind != GW_GATHER;
    const size_t width = (size_t)b->ranks;
    const size_t lanes = (size_t)GW_MIN(b->stripes.count, b->stripes.tiles);

    b->lanes = gw_zeroed(lanes, sizeof *b->lanes);
    b->hops = gw_zeroed(has_trees ? 2 * lanes * width : 0, sizeof *b->hops);
    b->partials = gw_zeroed(has_trees ? lanes * width : width, sizeof *b->partials);
    if (b->lanes == NULL || b->hops == NULL || b->partials == NULL)
        return gw_fail_memory("a collective's trees");

    for (int stripe = 0; stripe < b->stripes.count; stripe++) {
        if (gw_stripes_chunks(&b->stripes, stripe) == 0)
            continue;
        const size_t at = has_trees ? (size_t)b->active * width : 0;
        lane *l = &b->lanes[b->active++];
        *l = (lane){.stripe = stripe,
                    .root = gw_method_root(method, b->c, topology, stripe, b->stripes.count),
                    .held = b->partials + at};
        if (has_trees) {
            l->trees = (gw_trees){b->hops + 2 * at, b->hops + 2 * at + width};
            gw_algorithm_trees(method.algo, topology, l->root, l->trees);
            b->x.buffers.raw_bytes_sent += raw_bytes_sent(b, l);
        }
    }
    return GW_OK;
}

static gw_buffer declare_whole(const builder *b, const char *name, gw_storage storage)
{
    return gw_graph_buffer_tiled(b->x.graph, name, storage, b->c->type, b->stripes.lengths,
                                 b->stripes.tiles);
}

static void declare_buffers(builder *b, const gw_options *options, bool coded)
{
    gw_collective_buffers *buffers = &b->x.buffers;
    const gw_bucketing *bucket = b->c->bucket;

    if (bucket != NULL)
        buffers->in = buffers->out = declare_whole(b, "bucket", bucket->storage);
    if (bucket == NULL && gw_collective_reduces(b->c))
        buffers->in = declare_whole(b, "in", GW_CALLER);
    if (bucket == NULL && b->c->kind != GW_REDUCE_SCATTER)
        buffers->out = declare_whole(b, "out", GW_CALLER);
    for (int rank = 0; gw_collective_has_parts(b->c) && rank < b->ranks; rank++) {
        const gw_buffer part = gw_graph_buffer_tiled(
            b->x.graph, "part", GW_CALLER, b->c->type,
            b->stripes.lengths + b->stripes.first_tile[rank], gw_stripes_chunks(&b->stripes, rank));
        if (rank == 0)
            buffers->first_part = part;
    }
    if (coded) {
        b->x.coding = gw_graph_add_coding(b->x.graph, options, b->c->type);
        buffers->value_residual = declare_whole(b, "value residual", GW_STATE);
        buffers->total_residual = declare_whole(b, "total residual", GW_STATE);
    }
    if (coded && bucket != NULL)
        gw_bucket_add_codings(b->x.graph, bucket, b->x.coding, &b->stripes);
    if (coded && bucket != NULL && bucket->undoable) {
        buffers->value_backup = declare_whole(b, "value backup", GW_STATE);
        buffers->total_backup = declare_whole(b, "total backup", GW_STATE);
    }
}

gw_status gw_build_collective(gw_graph *graph, const gw_topology *topology, const gw_collective *c,
                              const gw_options *options, gw_collective_buffers *buffers)
{
    static const gw_op ops[] = {[GW_REDUCE_SUM] = GW_OP_SUM,
                                [GW_REDUCE_MEAN] = GW_OP_SUM,
                                [GW_REDUCE_MAX] = GW_OP_MAX,
                                [GW_REDUCE_MIN] = GW_OP_MIN};
    builder b = {
        .x = {.graph = graph,
              .routes = options->relay == GW_RELAY_ON ? topology : NULL,
              .op = ops[options->op],
              .divisor = options->op == GW_REDUCE_MEAN ? topology->ranks : 1,
              .bucket = c->bucket},
        .c = c,
        .ranks = topology->ranks,
        .self = options->self,
    };
    gw_method method;

    gw_status status = gw_method_choose(topology, c, options, &method);
    if (status == GW_OK)
        status = cut(&b, method, options);
    if (status == GW_OK)
        status = open_lanes(&b, topology, method);
    if (status == GW_OK)
        declare_buffers(&b, options, gw_method_codes(method, topology, options));
    for (int round = 0; status == GW_OK && round < b.stripes.rounds; round++) {
        drop_finished_lanes(&b, round);
        build_round(&b, round);
        status = gw_graph_status(graph);
    }

    *buffers = b.x.buffers;
    free(b.lanes);
    free(b.hops);
    free(b.partials);
    gw_stripes_free(&b.stripes);
    return status == GW_OK ? gw_graph_status(graph) : status;
}
