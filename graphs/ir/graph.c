/* Creating a graph, keeping its first error, and appending its nodes. */
#include "graphs/ir/graph.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

gw_status gw_graph_create_for(int ranks, int rank, gw_graph **graph)
{
    if (graph == NULL)
        return gw_fail(GW_ERR_ARGUMENT, "the pointer for the new graph is NULL");
    *graph = NULL;
    if (ranks < 1 || ranks > GW_MAX_RANKS)
        return gw_fail(GW_ERR_ARGUMENT, "a graph has 1 to %d ranks, not %d", GW_MAX_RANKS, ranks);

    *graph = calloc(1, sizeof **graph);
    if (*graph == NULL)
        return gw_fail_memory("a graph");
    (*graph)->ranks = ranks;
    (*graph)->kept = rank;
    (*graph)->hash = gw_hash_number(0, (uint64_t)ranks);
    return GW_OK;
}

gw_status gw_graph_create(int ranks, gw_graph **graph)
{
    return gw_graph_create_for(ranks, GW_ALL_RANKS, graph);
}

void gw_graph_destroy(gw_graph *graph)
{
    if (graph == NULL)
        return;
    for (size_t i = 0; i < graph->buffers.count; i++)
        free(graph->buffers.at[i].starts);
    free(graph->buffers.at);
    free(graph->temporaries.at);
    free(graph->codings.at);
    free(graph->kernels.at);
    free(graph->built_ins.entries);
    free(graph->ports.at);
    free(graph->nodes.at);
    free(graph->operands.at);
    free(graph);
}

gw_status gw_graph_status(const gw_graph *graph)
{
    return graph != NULL ? gw_error_raise(&graph->error)
                         : gw_fail(GW_ERR_ARGUMENT, "graph is NULL");
}

int gw_graph_ranks(const gw_graph *graph)
{
    return graph != NULL ? graph->ranks : 0;
}

bool gw_graph_accept(gw_graph *graph, gw_status status)
{
    gw_error_keep(&graph->error, status);
    return status == GW_OK;
}

gw_status gw_fail_at_node(uint32_t number, const char *name)
{
    return gw_fail(GW_ERR_GRAPH, "node %u (%s): %s", number, name, gw_last_error());
}

bool gw_graph_take_name(gw_graph *graph, char kept[GW_NAME_SIZE], const char *name,
                        const char *of_what)
{
    if (name == NULL)
        return gw_graph_fail(graph, "the name of a %s is NULL", of_what);

    /* A long name is cut between UTF-8 characters. */
    size_t length = strnlen(name, GW_NAME_SIZE - 1);
    while (length > 0 && ((unsigned char)name[length] & 0xc0) == 0x80)
        length--;
    snprintf(kept, GW_NAME_SIZE, "%.*s", (int)length, name);
    graph->hash = gw_hash_text(graph->hash, name);
    return true;
}

bool gw_graph_resolve(gw_graph *graph, const char *node_name, gw_node_kind kind,
                      const gw_operand *operands, int count)
{
    if (!gw_graph_ok(graph))
        return false;
    if (operands == NULL)
        return gw_graph_reject(graph, node_name, "its operands are NULL");
    if (count < 1 || count > GW_MAX_OPERANDS)
        return gw_graph_reject(graph, node_name, "a node has 1 to %d operands, not %d",
                               GW_MAX_OPERANDS, count);

    for (int i = 0; i < count; i++) {
        const gw_ref ref = operands[i].tile;
        if (!gw_graph_has_tile(graph, ref))
            return gw_graph_reject(graph, node_name, "operand %d, %s, does not exist", i,
                                   gw_graph_tile_name(graph, ref).chars);
        if (operands[i].access < GW_READ || operands[i].access > GW_UPDATE)
            return gw_graph_reject(graph, node_name, "operand %d has no valid access mode", i);
        if (kind != GW_NODE_TRANSFER && ref.rank != operands[0].tile.rank)
            return gw_graph_reject(graph, node_name,
                                   "its operands are on ranks %d and %d; only a transfer spans two",
                                   operands[0].tile.rank, ref.rank);
    }
    return true;
}

void gw_graph_append(gw_graph *graph, gw_node_kind kind, int32_t id, int64_t argument,
                     const gw_operand *operands, int count)
{
    if (gw_graph_ok(graph) && graph->declared == GW_MAX_NODES)
        gw_graph_fail(graph, "the graph passes the limit of %d nodes", GW_MAX_NODES);
    if (!gw_graph_ok(graph))
        return;

    const int64_t head[] = {kind, id, argument};
    gw_graph_hash(graph, head, sizeof head);
    gw_graph_hash(graph, operands, (size_t)count * sizeof *operands);
    const gw_node node = {.kind = kind,
                          .number = graph->declared++,
                          .id = id,
                          .count = (uint32_t)count,
                          .first = graph->operands.count,
                          .argument = argument};
    if (graph->kept != GW_ALL_RANKS && operands[0].tile.rank != graph->kept &&
        operands[count - 1].tile.rank != graph->kept)
        return;

    if (!gw_array_reserve(&graph->operands, (size_t)count) || !gw_array_push(&graph->nodes, node)) {
        gw_graph_accept(graph, gw_fail_memory("the graph's nodes"));
        return;
    }
    for (int i = 0; i < count; i++)
        graph->operands.at[graph->operands.count++] = operands[i];
}

const char *gw_graph_node_name(const gw_graph *graph, const gw_node *node)
{
    if (node->kind == GW_NODE_COMPUTE)
        return graph->kernels.at[node->id - 1].name;
    return node->kind == GW_NODE_PORT ? graph->ports.at[node->id - 1].name : "transfer";
}
