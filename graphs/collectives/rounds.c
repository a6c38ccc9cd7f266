/*
 * Builds a collective's graph from its algorithm's trees.
 *
 * A round takes one chunk of every stripe through its trees, and all stripes make their n-th hop
 * before any makes its next. So the program's order is also a good order to work in, which
 * matters because it decides which temporaries share memory.
 */
#include "graphs/collectives/rounds.h"

#include "graphs/ir/graph.h"

/* Tiles */

static gw_ref part_tile(const gw_builder *b, const gw_lane *l, int round)
{
    return gw_tile(gw_part_buffer(&b->x.buffers, l->stripe), l->stripe, round);
}

static gw_ref out_tile(const gw_builder *b, const gw_lane *l, int rank, int round)
{
    if (b->c->kind == GW_REDUCE_SCATTER)
        return part_tile(b, l, round);
    return gw_tile(b->x.buffers.out, rank, b->stripes.first_tile[l->stripe] + round);
}

/* Rounds */

static void take_inputs(const gw_builder *b, gw_lane *l, int round)
{
    const int tile = b->stripes.first_tile[l->stripe] + round;

    for (int rank = 0; rank < b->ranks; rank++)
        l->held[rank] = gw_exchange_own(&b->x, rank, tile);
    /* A total that will be coded is better kept in a temporary, which stays in the cache. */
    if (b->x.coding.id == 0 || b->c->kind == GW_REDUCE_SCATTER)
        l->held[l->root].home = out_tile(b, l, l->root, round);
    l->root_is_coded = false;
}

static void hop_up(const gw_builder *b, gw_lane *l, gw_hop hop)
{
    if (b->self && hop.to == l->root && !hop.exact && !l->root_is_coded) {
        gw_exchange_code_own(&b->x, &l->held[l->root]);
        l->root_is_coded = true;
    }
    gw_exchange_add(&b->x, &l->held[hop.to], l->held[hop.from], hop.exact);
}

/* Puts the chunk into the root's output, and leaves with the root what it passes down. */
static void reach_root(const gw_builder *b, gw_lane *l, int round)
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

static void build_round(const gw_builder *b, int round)
{
    gw_lane *const end = b->lanes + b->active;
    const int hops_up = gw_collective_reduces(b->c) ? b->ranks - 1 : 0;
    const int hops_down =
        b->c->kind == GW_REDUCE_SCATTER || b->c->kind == GW_GATHER ? 0 : b->ranks - 1;

    for (gw_lane *l = b->lanes; l < end; l++) {
        if (gw_collective_reduces(b->c))
            take_inputs(b, l, round);
        if (hops_up == 0)
            reach_root(b, l, round);
    }
    for (int i = 0; i < hops_up; i++) {
        for (gw_lane *l = b->lanes; l < end; l++) {
            hop_up(b, l, l->trees.up[i]);
            if (i == hops_up - 1)
                reach_root(b, l, round);
        }
    }
    for (int i = 0; i < hops_down; i++) {
        for (gw_lane *l = b->lanes; l < end; l++) {
            const gw_hop hop = l->trees.down[i];
            l->held[hop.to].values =
                gw_exchange_pass(&b->x, out_tile(b, l, hop.to, round), l->held[hop.from].values);
        }
    }
}

/* Gathered codes */

/* Takes a rank's code to the ranks that need it, each of which adds it to its sum. */
static void spread(const gw_builder *b, const gw_lane *l, int round, int source)
{
    const gw_trees trees = {b->hops, b->hops + b->ranks};
    const bool to_all = b->c->kind == GW_ALLREDUCE;
    gw_ref *codes = b->copies;
    gw_ref *sums = b->copies + b->ranks;

    codes[source] = l->held[source].values;
    if (to_all)
        gw_algorithm_trees(b->algo, b->topology, source, trees);
    else if (source != l->root)
        codes[l->root] = gw_exchange_send(&b->x, l->root, codes[source]);
    for (int i = 0; to_all && i < b->ranks - 1; i++)
        codes[trees.down[i].to] =
            gw_exchange_send(&b->x, trees.down[i].to, codes[trees.down[i].from]);

    for (int rank = 0; rank < b->ranks; rank++)
        if (to_all || rank == l->root)
            sums[rank] =
                gw_exchange_collect(&b->x, out_tile(b, l, rank, round), sums[rank],
                                    l->held[source].tile, codes[rank], l->held[source].terms);
}

/* Only the exact hops go up the tree. Whoever then still holds values codes them for everyone. */
static void gather_chunk(const gw_builder *b, gw_lane *l, int round)
{
    take_inputs(b, l, round);
    for (const gw_hop *hop = l->trees.up; hop < l->trees.up + b->ranks - 1; hop++) {
        if (hop->exact) {
            gw_exchange_add(&b->x, &l->held[hop->to], l->held[hop->from], true);
            l->held[hop->from].terms = 0;
        }
    }
    /* From here on, `terms` counts those of the lower ranks too. */
    for (int rank = 0, terms = 0; rank < b->ranks; rank++) {
        gw_partial *held = &l->held[rank];
        b->copies[b->ranks + rank] = gw_no_tile();
        if (held->terms > 0) {
            held->values = gw_exchange_encode(&b->x, *held);
            held->terms = terms += held->terms;
        }
    }
    for (int rank = 0; rank < b->ranks && gw_graph_ok(b->x.graph); rank++)
        if (l->held[rank].terms > 0)
            spread(b, l, round, rank);
}

static void drop_finished_lanes(gw_builder *b, int round)
{
    int kept = 0;
    for (int i = 0; i < b->active; i++)
        if (round < gw_stripes_chunks(&b->stripes, b->lanes[i].stripe))
            b->lanes[kept++] = b->lanes[i];
    b->active = kept;
}

void gw_build_rounds(gw_builder *b)
{
    for (int round = 0; round < b->stripes.rounds && gw_graph_ok(b->x.graph); round++) {
        drop_finished_lanes(b, round);
        if (b->x.scheme != GW_GATHERED)
            build_round(b, round);
        for (int i = 0; b->x.scheme == GW_GATHERED && i < b->active; i++)
            gather_chunk(b, &b->lanes[i], round);
    }
}
