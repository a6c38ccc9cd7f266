/*
 * Declares a rank's part of a collective from its algorithm's trees.
 *
 * A round takes one chunk of every stripe through its trees, and all stripes make their n-th hop
 * before any makes its next. So the program's order is also a good order to work in, which
 * matters because it decides which temporaries share memory.
 */
#include "base/dtype.h"
#include "codelets/reduce/half.h"
#include "graphs/collectives/exchange.h"
#include "graphs/ir/parts.h"

#include <stdlib.h>

enum {
    /* Beyond so many, holding terms back would cost more memory than it saves time. */
    TERMS_HELD = 8
};

static bool relays(const gw_exchange *x)
{
    return x->options->relay == GW_RELAY_ON;
}

static gw_tree tree_of(const gw_exchange *x, int root, bool down)
{
    return (gw_tree){x->topology, x->method.algo, root, down,
                     gw_codec_class_of(x->options->codec)->longest_arc};
}

/* Leaves in `x->hops` this rank's hops in one tree. */
static void list_hops(gw_exchange *x, gw_tree tree)
{
    x->hops.count = 0;
    gw_graph_accept(x->graph, gw_hops_add(&x->hops, &tree, 0, x->rank, relays(x)));
    gw_hops_sort(&x->hops);
}

/* Leaves in `x->hops` this rank's hops in the trees of all the round's chunks. */
static void list_round_hops(gw_exchange *x, bool down)
{
    x->hops.count = 0;
    for (size_t i = 0; i < x->chunks.count; i++) {
        const gw_tree tree = tree_of(x, x->chunks.at[i].root, down);
        gw_graph_accept(x->graph, gw_hops_add(&x->hops, &tree, (int)i, x->rank, relays(x)));
    }
    gw_hops_sort(&x->hops);
}

static gw_route route_between(const gw_exchange *x, int from, int to)
{
    return (gw_route){from, to, relays(x) ? gw_topology_relay(x->topology, from, to) : -1};
}

/* The chunk in the input or the output. Where that is a part, only its stripe's rank has it. */
static gw_ref caller_tile(const gw_exchange *x, const gw_chunk *chunk, gw_buffer buffer, int stride)
{
    if (stride == 0)
        return gw_tile(buffer, x->rank, chunk->tile);
    return gw_tile((gw_buffer){buffer.id + chunk->stripe}, chunk->stripe,
                   chunk->tile - x->stripes.first_tile[chunk->stripe]);
}

static void begin_chunk(const gw_exchange *x, gw_chunk *chunk)
{
    const gw_collective_buffers *b = &x->buffers;

    chunk->count = x->stripes.lengths[chunk->tile];
    chunk->values = chunk->result = chunk->out = caller_tile(x, chunk, b->out, b->out_stride);
    /* A total that will be coded is better kept in a temporary, which stays in the cache. */
    chunk->sums_in_out = x->rank == chunk->root && !(b->coded && gw_collective_spreads(x->c));
    if (gw_collective_reduces(x->c)) {
        gw_exchange_take_input(x, chunk);
    } else if (gw_collective_has_slices(x->c)) {
        const gw_route route = b->in_stride > 0 ? route_between(x, chunk->stripe, chunk->root)
                                                : route_between(x, chunk->root, chunk->stripe);
        chunk->values = caller_tile(x, chunk, b->in, b->in_stride);
        gw_graph_move(x->graph, x->rank, route, chunk->out, chunk->values,
                      (gw_tile_info){.type = x->c->type, .count = chunk->count});
    }
}

static void reduce_to_roots(gw_exchange *x)
{
    list_round_hops(x, false);
    for (size_t i = 0; i < x->hops.count; i++) {
        const gw_hop hop = x->hops.at[i];
        gw_chunk *chunk = &x->chunks.at[hop.tree];
        const bool at_root = x->rank == chunk->root && hop.route.to == chunk->root;

        if (x->options->self && at_root && !hop.exact)
            gw_exchange_code_own(x, chunk);
        gw_exchange_add(x, chunk, hop);
        if (at_root && hop.order == x->ranks - 2)
            gw_exchange_finish(x, chunk);
    }
}

/* Whether `rank` codes a chunk itself, rather than giving its values to another rank exactly. */
static bool is_source(const gw_tree *up, int rank)
{
    return rank == up->root || !gw_tree_edge(up, rank).exact;
}

static void collect_terms(gw_exchange *x, gw_chunk *chunk)
{
    for (size_t i = 0; i < x->terms.count; i++)
        gw_exchange_collect(x, chunk, x->terms.at[i]);
    x->terms.count = 0;
}

/*
 * Under GW_GATHERED only the exact hops go up. The terms are then added in rank order, but not
 * before the rank's own has left, so that no peer waits for this rank's sums.
 */
static void gather_terms(gw_exchange *x, gw_chunk *chunk)
{
    const gw_tree up = tree_of(x, chunk->root, false);
    const bool to_all = x->c->kind == GW_ALLREDUCE;
    const bool collects = gw_exchange_gets_result(x, chunk);
    const bool may_relay =
        relays(x) && x->topology->host_of[x->rank] == x->topology->host_of[chunk->root];
    const int first = collects || may_relay ? 0 : x->rank;
    const int last = collects || may_relay ? x->ranks - 1 : x->rank;

    list_hops(x, up);
    for (size_t i = 0; i < x->hops.count; i++)
        if (x->hops.at[i].exact)
            gw_exchange_add(x, chunk, x->hops.at[i]);
    const bool encodes = x->buffers.coded && is_source(&up, x->rank);
    const gw_ref own = encodes ? gw_exchange_encode(x, chunk, false) : chunk->values;

    chunk->values = gw_no_tile();
    for (int source = first; source <= last; source++) {
        gw_ref term = own;
        if (!is_source(&up, source))
            continue;
        if (to_all)
            list_hops(x, tree_of(x, source, true));
        else if (source != chunk->root)
            term = gw_exchange_move_term(x, chunk, route_between(x, source, chunk->root), term);
        for (size_t i = 0; to_all && i < x->hops.count; i++)
            term = gw_exchange_move_term(x, chunk, x->hops.at[i].route, term);
        if (collects && !gw_array_push(&x->terms, ((gw_term){term, source})))
            gw_graph_accept(x->graph, gw_fail_memory("a collective's terms"));
        if (source >= x->rank || x->terms.count == TERMS_HELD)
            collect_terms(x, chunk);
    }
    collect_terms(x, chunk);
    if (collects)
        gw_exchange_finish(x, chunk);
}

/* Adds up a chunk's probes at `root`, or gives the root's to all. Returns this rank's. */
static gw_ref move_probes(gw_exchange *x, const gw_chunk *chunk, int root, bool down, gw_ref probes)
{
    const gw_tile_info shape = {.type = GW_F32, .count = gw_divide_up(chunk->count, GW_HALF_GROUP)};

    list_hops(x, (gw_tree){x->topology, GW_ALGO_STRIPED, root, down});
    for (size_t i = 0; i < x->hops.count; i++) {
        const gw_route route = x->hops.at[i].route;
        const gw_ref moved = gw_graph_move(x->graph, x->rank, route, gw_no_tile(), probes, shape);
        if (down)
            probes = moved;
        else if (x->rank == route.to)
            gw_graph_reduce(x->graph, GW_OP_SUM, probes, probes, moved);
    }
    return probes;
}

/*
 * A sum beyond f16 may be a coding's error, many steps' worth, or a true overflow, and no code
 * tells which. So the inputs are summed exactly at one place in each group.
 */
static void probe_and_narrow(gw_exchange *x, const gw_chunk *chunk)
{
    const bool to_all = x->c->kind == GW_ALLREDUCE;
    const bool gets_result = gw_exchange_gets_result(x, chunk);
    const int root = to_all ? chunk->tile % x->ranks : chunk->root;
    gw_ref probes = gets_result ? gw_exchange_locate(x, chunk) : gw_no_tile();

    if (!to_all)
        probes = move_probes(x, chunk, root, true, probes);
    gw_exchange_probe(x, chunk, probes);
    probes = move_probes(x, chunk, root, false, probes);
    if (to_all)
        probes = move_probes(x, chunk, root, true, probes);
    if (gets_result)
        gw_exchange_narrow(x, chunk, probes);
}

static void declare_round(gw_exchange *x)
{
    const bool gathers = x->scheme == GW_GATHERED;

    for (size_t i = 0; i < x->chunks.count; i++) {
        begin_chunk(x, &x->chunks.at[i]);
        if (gathers)
            gather_terms(x, &x->chunks.at[i]);
        else if (x->ranks == 1 && gw_collective_reduces(x->c))
            gw_exchange_finish(x, &x->chunks.at[i]);
    }
    if (!gathers && gw_collective_reduces(x->c))
        reduce_to_roots(x);
    if (!gathers && gw_collective_spreads(x->c)) {
        list_round_hops(x, true);
        for (size_t i = 0; i < x->hops.count; i++)
            gw_exchange_pass(x, &x->chunks.at[x->hops.at[i].tree], x->hops.at[i].route);
    }
    for (size_t i = 0; gw_exchange_needs_probes(x) && i < x->chunks.count; i++)
        probe_and_narrow(x, &x->chunks.at[i]);
}

static void declare_part(void *builder, int rank)
{
    gw_exchange *x = builder;

    x->rank = rank;
    for (x->chunks.count = 0; x->chunks.count < x->first_round.count; x->chunks.count++)
        x->chunks.at[x->chunks.count] = x->first_round.at[x->chunks.count];
    while (x->chunks.count > 0 && gw_graph_ok(x->graph)) {
        size_t left = 0;
        declare_round(x);
        for (size_t i = 0; i < x->chunks.count; i++) {
            const gw_chunk done = x->chunks.at[i];
            if (done.tile + 1 < x->stripes.first_tile[done.stripe + 1])
                x->chunks.at[left++] = (gw_chunk){done.stripe, done.root, done.tile + 1};
        }
        x->chunks.count = left;
    }
}

/* What `rank` would send of a stripe without a codec: to all, or else up and to any children. */
static size_t raw_bytes_sent(const gw_exchange *x, const gw_chunk *first, int rank)
{
    const gw_tree down = tree_of(x, first->root, true);
    const bool to_all = x->c->kind == GW_ALLREDUCE;
    size_t values = 0;
    int children = 0;

    while (to_all && gw_tree_child(&down, rank, children) >= 0)
        children++;
    for (int tile = first->tile; tile < x->stripes.first_tile[first->stripe + 1]; tile++)
        values += x->stripes.lengths[tile];
    if (to_all && x->method.algo == GW_ALGO_ONESHOT)
        return (size_t)(x->ranks - 1) * values * gw_dtype_size(x->c->type);
    return (size_t)(children + (rank != first->root)) * values * gw_dtype_size(x->c->type);
}

/* A hash of all that decides the nodes, beyond the buffers and the codings. */
static uint64_t describe(const gw_exchange *x)
{
    const gw_options *o = x->options;
    const double fields[] = {x->c->kind, x->c->root, x->method.algo, x->inspects_code,  o->op,
                             o->self,    o->relay,   o->momentum,    x->topology->hosts};
    return gw_hash(gw_hash(0, fields, sizeof fields), x->topology->ring,
                   (size_t)x->ranks * sizeof(int));
}

void gw_build_rounds(gw_exchange *x)
{
    gw_graph *graph = x->graph;
    bool ok = true;

    for (int stripe = 0; ok && stripe < x->stripes.count; stripe++) {
        const int root = gw_method_root(x->method, x->c, x->topology, stripe, x->stripes.count);
        const gw_chunk first = {stripe, root, x->stripes.first_tile[stripe]};
        if (gw_stripes_chunks(&x->stripes, stripe) > 0)
            ok = gw_array_push(&x->first_round, first);
        if (graph->kept != GW_ALL_RANKS && gw_collective_reduces(x->c))
            x->buffers.raw_bytes_sent += raw_bytes_sent(x, &first, graph->kept);
    }
    if (ok && gw_array_reserve(&x->chunks, x->first_round.count))
        gw_graph_add_parts(graph, describe(x), declare_part, x);
    else
        gw_graph_accept(graph, gw_fail_memory("a collective's chunks"));
    free(x->first_round.at);
    free(x->chunks.at);
    free(x->hops.at);
    free(x->terms.at);
}
