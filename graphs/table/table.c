/* The graph of a table's round. */
#include "graphs/table/table.h"

#include "graphs/algorithms/hops.h"
#include "graphs/ir/parts.h"

#include <stdlib.h>

typedef struct builder {
    gw_graph *graph;
    const gw_topology *routes;
    gw_tile_info message;
    bool coded;
    /* The batch and the shard grow, and so lie outside the plan. These only order their use. */
    gw_buffer batch, shard;
    gw_kernel split, pack, serve, unpack;

    gw_hops hops;         /* of the requests that the rank sends, receives or relays */
    gw_operand *operands; /* of the next kernel: a buffer, and two lists of messages by peer */
} builder;

/* The requests for a shard go up a star, in reverse: each rank starts with its next neighbour. */
static void list_hops(builder *b, int rank)
{
    const gw_topology unknown = {.ranks = b->graph->ranks}; /* A star needs no more. */
    gw_tree star = {b->routes != NULL ? b->routes : &unknown, GW_ALGO_STRIPED};

    b->hops.count = 0;
    for (; star.root < b->graph->ranks; star.root++)
        gw_graph_accept(b->graph, gw_hops_add(&b->hops, &star, 0, rank, b->routes != NULL));
    for (size_t i = 0; i < b->hops.count; i++)
        b->hops.at[i].order = -b->hops.at[i].order;
    gw_hops_sort(&b->hops);
}

static void add_messages(const builder *b, int rank, gw_operand *by_peer)
{
    for (int peer = 0; peer < b->graph->ranks; peer++)
        by_peer[peer] = gw_write(gw_graph_temporary_as(b->graph, rank, b->message));
}

/* Gives each peer its message, and fills `received`. A reply retraces its request's route. */
static void exchange(const builder *b, int rank, const gw_operand *sent, gw_operand *received,
                     bool replies)
{
    received[rank] = gw_read(sent[rank].tile);
    for (size_t i = 0; i < b->hops.count; i++) {
        const gw_route up = b->hops.at[i].route;
        const gw_route route = replies ? (gw_route){up.to, up.from, up.via, -up.wave} : up;
        const gw_ref moved =
            gw_graph_move(b->graph, rank, route, gw_no_tile(), sent[route.to].tile, b->message);
        if (route.to == rank)
            received[route.from] = gw_read(moved);
    }
}

static void declare_part(void *context, int rank)
{
    builder *b = context;
    const int ranks = b->graph->ranks;
    gw_operand *operands = b->operands;
    gw_operand *incoming = operands + 1;
    gw_operand *outgoing = incoming + ranks;

    list_hops(b, rank);
    operands[0] = gw_update(gw_tile(b->batch, rank, 0));
    gw_graph_compute(b->graph, b->split, 0, operands, 1);

    outgoing[-1] = gw_read(gw_tile(b->batch, rank, 0));
    add_messages(b, rank, outgoing);
    if (b->coded)
        outgoing[ranks] = gw_write(gw_graph_temporary(b->graph, rank, b->message.count, GW_F32));
    gw_graph_compute(b->graph, b->pack, 0, outgoing - 1, 1 + ranks + b->coded);
    exchange(b, rank, outgoing, incoming, false);

    operands[0] = gw_update(gw_tile(b->shard, rank, 0));
    add_messages(b, rank, outgoing);
    gw_graph_compute(b->graph, b->serve, 0, operands, 1 + 2 * ranks);
    exchange(b, rank, outgoing, incoming, true);

    operands[0] = gw_read(gw_tile(b->batch, rank, 0));
    gw_graph_compute(b->graph, b->unpack, 0, operands, 1 + ranks);
}

gw_status gw_build_table(gw_graph *graph, const gw_topology *routes, gw_table_rank *locals,
                         bool coded, gw_kernel *split)
{
    if (graph->ranks > GW_TABLE_MOST_RANKS)
        return gw_fail(GW_ERR_UNSUPPORTED, "a table spans at most %d ranks, not %d",
                       GW_TABLE_MOST_RANKS, graph->ranks);

    const size_t description[] = {locals->capacity, coded, routes != NULL};
    builder b = {graph, routes, {GW_SCRATCH, GW_BYTE, locals->capacity, true}, coded};
    b.batch = gw_graph_buffer(graph, "batch", GW_STATE, 1, GW_BYTE, 0);
    b.shard = gw_graph_buffer(graph, "shard", GW_STATE, 1, GW_BYTE, 0);
    b.split = *split = gw_graph_kernel(graph, "split", gw_table_split, locals);
    b.pack = gw_graph_kernel(graph, "pack", gw_table_pack, locals);
    b.serve = gw_graph_kernel(graph, "serve", gw_table_serve, locals);
    b.unpack = gw_graph_kernel(graph, "unpack", gw_table_unpack, locals);
    GW_AUTOFREE gw_operand *operands = gw_zeroed(2 * (size_t)graph->ranks + 2, sizeof *operands);
    if (operands == NULL)
        return gw_fail_memory("a table's graph");
    b.operands = operands;
    gw_graph_add_parts(graph, gw_hash(0, description, sizeof description), declare_part, &b);
    free(b.hops.at);
    return gw_graph_status(graph);
}
