/*
 * The pairwise exchange: in turn t, ranks r and t - r (modulo their number) swap their parts, chunk
 * by chunk. Both cut a part by its size alone, so they need know nothing of the other ranks.
 */
#include "graphs/collectives/alltoall.h"

#include "graphs/algorithms/algorithm.h"
#include "graphs/collectives/stripes.h"
#include "graphs/ir/parts.h"

typedef struct alltoall {
    gw_graph *graph;
    const gw_collective *c;
    size_t chunk; /* in values */
} alltoall;

/* A rank's input or output, with a stripe for each peer. */
typedef struct side {
    int rank;
    gw_buffer buffer;
    gw_stripes stripes;
} side;

static bool declare_side(const alltoall *a, side *s, const char *name, const size_t *counts)
{
    const size_t ranks = (size_t)a->graph->ranks;
    const size_t row = a->graph->kept == GW_ALL_RANKS ? (size_t)s->rank * ranks : 0;
    GW_AUTOFREE size_t *ends = gw_zeroed(ranks, sizeof *ends);

    for (size_t peer = 0, end = 0; ends != NULL && peer < ranks; peer++)
        ends[peer] = end += counts != NULL ? counts[row + peer] : a->c->count / ranks;
    const gw_status status = ends != NULL
                                 ? gw_stripes_make(ends, ranks, 0, 1, a->chunk, &s->stripes)
                                 : gw_fail_memory("an alltoall's parts");
    if (!gw_graph_accept(a->graph, status) || ends == NULL)
        return false;
    s->buffer = gw_graph_buffer_tiled(a->graph, name, GW_CALLER, s->stripes.lengths,
                                      s->stripes.tiles, a->c->type);
    return s->buffer.id != 0;
}

/* gw_no_tile() past the part's end. */
static gw_ref chunk_of(const side *s, int peer, int chunk)
{
    return chunk < gw_stripes_chunks(&s->stripes, peer)
               ? gw_tile(s->buffer, s->rank, s->stripes.first_tile[peer] + chunk)
               : gw_no_tile();
}

static void swap(const alltoall *a, int rank, int peer, gw_ref sent, gw_ref received)
{
    /* In place, each rank's receive would wait for its send, and that for the other's receive. */
    if (a->c->in_place)
        sent = gw_graph_send(a->graph, rank, sent);
    for (int is_upward = 0; is_upward <= 1; is_upward++) {
        const bool sends = (rank < peer) == is_upward;
        const gw_route route = {sends ? rank : peer, sends ? peer : rank, .via = -1};
        if ((sends ? sent : received).buffer != 0)
            gw_graph_move(a->graph, rank, route, received, sent, (gw_tile_info){0});
    }
}

static void declare_part(void *builder, int rank)
{
    const alltoall *a = builder;
    side in = {rank};
    side out = {rank};
    const bool ok =
        declare_side(a, &in, "in", a->c->counts) && declare_side(a, &out, "out", a->c->received);

    for (int turn = 0; ok && turn < a->graph->ranks; turn++) {
        const int peer = gw_wrap(turn - rank, a->graph->ranks);
        const int chunks =
            GW_MAX(gw_stripes_chunks(&in.stripes, peer), gw_stripes_chunks(&out.stripes, peer));

        for (int k = 0; k < chunks; k++) {
            if (peer != rank)
                swap(a, rank, peer, chunk_of(&in, peer, k), chunk_of(&out, peer, k));
            else if (!a->c->in_place)
                gw_graph_transfer(a->graph, chunk_of(&out, peer, k), chunk_of(&in, peer, k));
        }
    }
    gw_stripes_free(&in.stripes);
    gw_stripes_free(&out.stripes);
}

gw_status gw_build_alltoall(gw_graph *graph, const gw_collective *c, size_t chunk_bytes,
                            gw_collective_buffers *buffers)
{
    const int32_t first = (int32_t)graph->buffers.count + 1;
    const int stride = graph->kept == GW_ALL_RANKS ? 2 : 0;
    const size_t description[] = {c->kind, c->type, chunk_bytes};
    alltoall a = {graph, c, chunk_bytes / gw_dtype_size(c->type)};

    *buffers = (gw_collective_buffers){{first}, {first + 1}, stride, stride};
    gw_graph_add_parts(graph, gw_hash(0, description, sizeof description), declare_part, &a);
    return gw_graph_status(graph);
}
