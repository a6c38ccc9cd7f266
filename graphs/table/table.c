/* The graph of a table's round. */
#include "graphs/table/table.h"

#include <stdlib.h>

typedef struct builder {
    gw_graph *graph;
    const gw_topology *routes;
    size_t ranks, capacity;
    gw_ref *messages;     /* by rank and shard: where what passes between the two is now */
    gw_operand *operands; /* of the next node */
    int count;
} builder;

static void add(builder *b, gw_operand operand)
{
    b->operands[b->count++] = operand;
}

static void compute(builder *b, gw_kernel kernel)
{
    gw_graph_compute(b->graph, kernel, 0, b->operands, b->count);
    b->count = 0;
}

static gw_ref *between(const builder *b, size_t rank, size_t shard)
{
    return &b->messages[rank * b->ranks + shard];
}

static gw_ref renew(const builder *b, gw_ref *message, size_t rank)
{
    return *message = gw_graph_message(b->graph, (int)rank, b->capacity, GW_BYTE);
}

/* Each rank starts with its next neighbour, so that they do not all send to one at once. */
static void carry(const builder *b, bool replies)
{
    for (size_t distance = 1; distance < b->ranks; distance++) {
        for (size_t rank = 0; rank < b->ranks; rank++) {
            const size_t shard = (rank + distance) % b->ranks;
            const gw_ref src = *between(b, rank, shard);
            const gw_ref dst = renew(b, between(b, rank, shard), replies ? rank : shard);
            if (b->routes == NULL)
                gw_graph_transfer(b->graph, dst, src);
            else if (replies)
                gw_graph_route_reply(b->graph, b->routes, dst, src);
            else
                gw_graph_route(b->graph, b->routes, dst, src);
        }
    }
}

static gw_kernel declare(builder *b, gw_party *parties, bool coded)
{
    gw_graph *graph = b->graph;
    /* What these stand for grows, and so lies outside the plan; their tiles only order its use. */
    const gw_buffer batch = gw_graph_buffer(graph, "batch", GW_STATE, 1, GW_BYTE, 0);
    const gw_buffer shard = gw_graph_buffer(graph, "shard", GW_STATE, 1, GW_BYTE, 0);
    const gw_kernel split = gw_graph_kernel(graph, "split", gw_table_split, parties);
    const gw_kernel pack = gw_graph_kernel(graph, "pack", gw_table_pack, parties);
    const gw_kernel serve = gw_graph_kernel(graph, "serve", gw_table_serve, parties);
    const gw_kernel unpack = gw_graph_kernel(graph, "unpack", gw_table_unpack, parties);

    for (size_t rank = 0; rank < b->ranks; rank++) {
        add(b, gw_update(gw_tile(batch, (int)rank, 0)));
        compute(b, split);
        add(b, gw_read(gw_tile(batch, (int)rank, 0)));
        for (size_t owner = 0; owner < b->ranks; owner++)
            add(b, gw_write(renew(b, between(b, rank, owner), rank)));
        if (coded)
            add(b, gw_write(gw_graph_temporary(graph, (int)rank, b->capacity, GW_F32)));
        compute(b, pack);
    }
    carry(b, false);
    for (size_t owner = 0; owner < b->ranks; owner++) {
        add(b, gw_update(gw_tile(shard, (int)owner, 0)));
        for (size_t rank = 0; rank < b->ranks; rank++)
            add(b, gw_read(*between(b, rank, owner)));
        for (size_t rank = 0; rank < b->ranks; rank++)
            add(b, gw_write(renew(b, between(b, rank, owner), owner)));
        compute(b, serve);
    }
    carry(b, true);
    for (size_t rank = 0; rank < b->ranks; rank++) {
        add(b, gw_read(gw_tile(batch, (int)rank, 0)));
        for (size_t owner = 0; owner < b->ranks; owner++)
            add(b, gw_read(*between(b, rank, owner)));
        compute(b, unpack);
    }
    return split;
}

gw_status gw_build_table(gw_graph *graph, const gw_topology *routes, gw_party *parties, bool coded,
                         gw_kernel *split)
{
    const size_t ranks = parties->ranks;
    if (ranks > GW_TABLE_MOST_RANKS)
        return gw_fail(GW_ERR_UNSUPPORTED, "a table spans at most %d ranks, not %zu",
                       GW_TABLE_MOST_RANKS, ranks);

    builder b = {.graph = graph,
                 .routes = routes,
                 .ranks = ranks,
                 .capacity = parties->capacity,
                 .messages = gw_zeroed(ranks * ranks, sizeof *b.messages),
                 .operands = gw_zeroed(2 * ranks + 1, sizeof *b.operands)};
    if (b.messages != NULL && b.operands != NULL)
        *split = declare(&b, parties, coded);
    else
        gw_graph_accept(graph, gw_fail_memory("a table's graph"));
    free(b.messages);
    free(b.operands);
    /* A refusal travels in the replies, so a step needs no verdict. */
    graph->has_user_kernels = false;
    return gw_graph_status(graph);
}
