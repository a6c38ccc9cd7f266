/*
 * Parts are matched as if each of a rank's nodes waited for the one before it, and a transfer for
 * both of its ends. A plan's real dependencies, those from reusing memory included, all follow a
 * rank's order, so they are a subset of these: what completes here cannot deadlock there.
 */
#include "graphs/ir/parts.h"

#include "graphs/ir/builtins.h"

#include <string.h>

gw_ref gw_graph_move(gw_graph *graph, int rank, gw_route route, gw_ref dst, gw_ref src,
                     gw_tile_info shape)
{
    const bool receives = rank == route.to || rank == route.via;
    const bool is_direct = route.via < 0 || rank == route.via;

    if (receives && (rank == route.via || dst.buffer == 0))
        dst = gw_graph_temporary_as(graph, rank, shape);
    if (receives && route.from == route.to) {
        gw_graph_transfer(graph, dst, src);
        return dst;
    }
    if (receives) {
        const gw_operand ends[] = {gw_write(dst),
                                   gw_read((gw_ref){.rank = is_direct ? route.from : route.via})};
        gw_graph_append(graph, GW_NODE_TRANSFER, 0, route.wave, ends, 2);
    }
    if (rank == route.from || rank == route.via) {
        const gw_operand ends[] = {gw_write((gw_ref){.rank = is_direct ? route.to : route.via}),
                                   gw_read(receives ? dst : src)};
        gw_graph_append(graph, GW_NODE_TRANSFER, 0, route.wave, ends, 2);
    }
    return rank == route.to ? dst : src;
}

/* A rank's nodes that are not yet placed in the program of all ranks. */
typedef struct part {
    size_t next, end;
    bool listed; /* among the ranks that may be able to advance */
} part;

/* The destination and the source of the transfer at which a part stands; NULL if at none. */
static gw_operand *waiting_end(const gw_graph *graph, part p)
{
    if (p.next == p.end || graph->nodes.at[p.next].kind != GW_NODE_TRANSFER)
        return NULL;
    return &graph->operands.at[graph->nodes.at[p.next].first];
}

static bool sends(const gw_operand *end)
{
    return end[0].tile.buffer == 0;
}

static int peer_of(const gw_operand *end)
{
    return end[!sends(end)].tile.rank;
}

/* Completes both ends with each other's tiles, if they are those of one transfer. */
static bool match(gw_graph *graph, gw_operand *end, gw_operand *other)
{
    if (other == NULL || other[0].tile.rank != end[0].tile.rank ||
        other[1].tile.rank != end[1].tile.rank)
        return false;
    const int own = sends(end);
    other[own] = end[own];
    end[!own] = other[!own];
    return gw_graph_expect(graph, "transfer", end[0].tile, gw_graph_tile_info(graph, end[1].tile));
}

/* Places the nodes of all parts in `program`, from `graph->declared` on. */
static void interleave(gw_graph *graph, part *parts, int *list, gw_node *program)
{
    int listed = 0;

    for (int rank = graph->ranks; rank-- > 0;)
        list[listed++] = rank;
    while (listed > 0 && gw_graph_ok(graph)) {
        part *p = &parts[list[--listed]];
        for (p->listed = false; p->next < p->end; p->next++) {
            gw_operand *end = waiting_end(graph, *p);
            if (end != NULL) {
                part *peer = &parts[peer_of(end)];
                if (!match(graph, end, waiting_end(graph, *peer)))
                    break;
                peer->next++;
                if (!peer->listed)
                    list[listed++] = (int)(peer - parts);
                peer->listed = true;
            }
            *program = graph->nodes.at[p->next];
            program++->number = graph->declared++;
        }
    }
}

/* Follows who waits for whom from `rank`, to a rank that has finished or else into a cycle. */
static void explain_deadlock(gw_graph *graph, const part *parts, int rank)
{
    const gw_operand *end = waiting_end(graph, parts[rank]);
    int waiters = 0;

    for (; waiters < graph->ranks && waiting_end(graph, parts[peer_of(end)]) != NULL; waiters++)
        end = waiting_end(graph, parts[peer_of(end)]);
    gw_graph_reject(
        graph, "transfer", "deadlock: the %s of %s %s rank %d", sends(end) ? "send" : "receive",
        gw_graph_tile_name(graph, end[sends(end)].tile).chars,
        waiters < graph->ranks ? "has no match on" : "waits in a cycle for", peer_of(end));
}

static void add_all_parts(gw_graph *graph, gw_part_fn *declare, void *builder)
{
    const size_t first = graph->nodes.count;
    GW_AUTOFREE part *parts = gw_zeroed((size_t)graph->ranks, sizeof *parts);
    GW_AUTOFREE int *list = gw_zeroed((size_t)graph->ranks, sizeof *list);

    for (int rank = 0; parts != NULL && rank < graph->ranks && gw_graph_ok(graph); rank++) {
        const size_t start = graph->nodes.count;
        declare(builder, rank);
        parts[rank] = (part){start, graph->nodes.count, true};
    }

    GW_AUTOFREE gw_node *program = gw_zeroed(graph->nodes.count - first, sizeof *program);
    if (parts == NULL || list == NULL || program == NULL) {
        gw_graph_accept(graph, gw_fail_memory("matching the ranks' parts"));
    } else if (graph->nodes.count > first) {
        graph->declared = (uint32_t)first;
        interleave(graph, parts, list, program);
        for (int rank = 0; rank < graph->ranks && gw_graph_ok(graph); rank++)
            if (parts[rank].next < parts[rank].end)
                explain_deadlock(graph, parts, rank);
        graph->nodes.count = graph->declared;
        memcpy(graph->nodes.at + first, program, (graph->declared - first) * sizeof *program);
    }
}

void gw_graph_add_parts(gw_graph *graph, uint64_t description, gw_part_fn *declare, void *builder)
{
    const gw_graph before = *graph;

    if (graph->kept == GW_ALL_RANKS) {
        add_all_parts(graph, declare, builder);
    } else if (gw_graph_ok(graph)) {
        graph->is_part = true;
        declare(builder, graph->kept);
        graph->declared = before.declared;
    }
    graph->hash = gw_hash_number(before.hash, description);
    /* A built-in builder reports its kernels' faults itself, so steps need not agree on them. */
    graph->has_user_kernels = before.has_user_kernels;
}
