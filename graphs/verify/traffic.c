/*
 * Freedom from deadlock. Here each of a rank's jobs depends on the one before it, and a transfer
 * needs both of its ends at once. A plan's real dependencies, those from reusing memory included,
 * all follow a rank's order, so they are a subset of these: what completes here completes there.
 * Kernels end and ports are released by contract, which leaves only the transfers to follow.
 */
#include "graphs/verify/check.h"

#include <stdlib.h>

/* `counts` has two zeros a rank, and is left so. */
static void number_ends(gw_queue queue, size_t *counts)
{
    for (gw_end *end = queue.next; end < queue.stop; end++)
        end->sequence = (uint32_t)counts[2 * end->peer + end->sends]++;
    for (const gw_end *end = queue.next; end < queue.stop; end++)
        counts[2 * end->peer + end->sends] = 0;
}

/* Gives each rank an empty queue with room for its ends. */
static bool make_room(const gw_graph *graph, gw_traffic *traffic, size_t *counts)
{
    size_t total = 0;

    for (size_t n = 0; n < graph->nodes.count; n++) {
        const gw_node *node = &graph->nodes.at[n];
        for (int i = 0; node->kind == GW_NODE_TRANSFER && i < 2; i++, total++)
            counts[gw_graph_operands(graph, node)[i].tile.rank]++;
    }
    traffic->queues = gw_zeroed((size_t)graph->ranks, sizeof *traffic->queues);
    traffic->ends = gw_zeroed(total, sizeof *traffic->ends);
    if (traffic->queues == NULL || traffic->ends == NULL)
        return false;

    gw_end *room = traffic->ends;
    for (int rank = 0; rank < graph->ranks; rank++) {
        traffic->queues[rank] = (gw_queue){room, room};
        room += counts[rank];
        counts[rank] = 0;
    }
    return true;
}

gw_status gw_traffic_make(const gw_graph *graph, gw_traffic *traffic)
{
    size_t *counts = gw_zeroed(2 * (size_t)graph->ranks, sizeof *counts);

    *traffic = (gw_traffic){0};
    if (counts == NULL || !make_room(graph, traffic, counts)) {
        free(counts);
        return gw_fail_memory("checking the graph's transfers");
    }
    for (uint32_t n = 0; n < graph->nodes.count; n++) {
        if (graph->nodes.at[n].kind != GW_NODE_TRANSFER)
            continue;
        const gw_operand *operands = gw_graph_operands(graph, &graph->nodes.at[n]);
        const int to = operands[0].tile.rank;
        const int from = operands[1].tile.rank;
        *traffic->queues[from].stop++ = (gw_end){.node = n, .peer = to, .sends = true};
        *traffic->queues[to].stop++ = (gw_end){.node = n, .peer = from};
    }
    for (int rank = 0; rank < graph->ranks; rank++)
        number_ends(traffic->queues[rank], counts);
    free(counts);
    return GW_OK;
}

void gw_traffic_free(gw_traffic *traffic)
{
    free(traffic->queues);
    free(traffic->ends);
    *traffic = (gw_traffic){0};
}

static bool is_empty(const gw_queue *queue)
{
    return queue->next == queue->stop;
}

/* Whether `other`, an end of its peer, has the tag that `rank`'s `end` waits for. */
static bool matches(int rank, const gw_end *end, const gw_end *other)
{
    return other->peer == rank && other->sends != end->sends && other->sequence == end->sequence;
}

static gw_text end_name(const gw_graph *graph, const gw_end *end)
{
    const gw_operand *operands = gw_graph_operands(graph, &graph->nodes.at[end->node]);
    gw_text name = {0};

    gw_text_add(&name, "the %s of %s", end->sends ? "send" : "receive",
                gw_graph_tile_name(graph, operands[end->sends].tile).chars);
    return name;
}

/* Completes transfers of `rank` until it has to wait, and lists the peers that moved with it. */
static gw_status advance(const gw_graph *graph, gw_queue *queues, int rank, int **moved)
{
    for (gw_queue *own = &queues[rank]; !is_empty(own); own->next++) {
        const gw_end *end = own->next;
        gw_queue *peer = &queues[end->peer];
        if (is_empty(peer) || !matches(rank, end, peer->next))
            break;
        if (peer->next->node != end->node)
            return gw_graph_blame(graph, &graph->nodes.at[end->node], "%s meets %s, of node %u",
                                  end_name(graph, end).chars, end_name(graph, peer->next).chars,
                                  graph->nodes.at[peer->next->node].number);
        peer->next++;
        *(*moved)++ = end->peer;
    }
    return GW_OK;
}

static bool has_match(const gw_queue *queues, int rank)
{
    const gw_end *end = queues[rank].next;

    for (const gw_end *other = queues[end->peer].next; other < queues[end->peer].stop; other++)
        if (matches(rank, end, other))
            return true;
    return false;
}

/* Follows who waits for whom, to an end that has no match or else into a cycle. */
static gw_status explain_stall(const gw_graph *graph, const gw_queue *queues, int rank)
{
    for (int hops = 0; hops < graph->ranks && has_match(queues, rank); hops++)
        rank = queues[rank].next->peer;

    const gw_end *end = queues[rank].next;
    const gw_node *node = &graph->nodes.at[end->node];
    if (!has_match(queues, rank))
        return gw_graph_blame(graph, node, "deadlock: %s has no match on rank %d",
                              end_name(graph, end).chars, end->peer);
    return gw_graph_blame(graph, node, "deadlock: %s waits in a cycle for rank %d, held at node %u",
                          end_name(graph, end).chars, end->peer,
                          graph->nodes.at[queues[end->peer].next->node].number);
}

gw_status gw_traffic_drain(const gw_graph *graph, gw_traffic *traffic)
{
    /* A rank is listed once at first, and once more for each transfer that a peer completes. */
    int *stack = gw_zeroed((size_t)graph->ranks + graph->nodes.count, sizeof *stack);
    if (stack == NULL)
        return gw_fail_memory("checking the graph's transfers");

    gw_status status = GW_OK;
    int *top = stack;
    for (int rank = graph->ranks; rank-- > 0;)
        *top++ = rank;
    while (status == GW_OK && top > stack) {
        const int rank = *--top;
        status = advance(graph, traffic->queues, rank, &top);
    }
    free(stack);

    for (int rank = 0; status == GW_OK && rank < graph->ranks; rank++)
        if (!is_empty(&traffic->queues[rank]))
            status = explain_stall(graph, traffic->queues, rank);
    return status;
}
