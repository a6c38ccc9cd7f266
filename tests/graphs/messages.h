/* What a graph of all ranks sends and codes. */
#ifndef GW_TESTS_GRAPHS_MESSAGES_H
#define GW_TESTS_GRAPHS_MESSAGES_H

#include "graphs/ir/graph.h"

typedef struct message {
    int from, to;
    bool coded;
} message;

/* Finds the first transfer between ranks from node `*at` on, and moves `*at` past it. */
static inline bool next_message(const gw_graph *graph, size_t *at, message *m)
{
    while (*at < graph->nodes.count) {
        const gw_node *node = &graph->nodes.at[(*at)++];
        if (node->kind != GW_NODE_TRANSFER)
            continue;
        const gw_ref dst = gw_graph_operands(graph, node)[0].tile;
        const gw_ref src = gw_graph_operands(graph, node)[1].tile;
        *m = (message){src.rank, dst.rank, gw_graph_tile_info(graph, src).type == GW_BYTE};
        if (m->from != m->to)
            return true;
    }
    return false;
}

static inline size_t count_messages(const gw_graph *graph)
{
    size_t count = 0;
    message m;
    for (size_t at = 0; next_message(graph, &at, &m);)
        count++;
    return count;
}

static inline size_t count_encodings(const gw_graph *graph)
{
    size_t count = 0;
    for (size_t i = 0; i < graph->nodes.count; i++)
        count += gw_graph_role(graph, &graph->nodes.at[i]) == GW_ROLE_ENCODE;
    return count;
}

#endif
