/* gw_graph_check(): what each tile holds when a node reads it. Declaration has checked sizes. */
#include "graphs/ir/tile_ids.h"

#include <gradweave/check.h>

typedef struct content {
    const gw_node *encoder; /* if it is known to be a code */
    bool written;
} content;

typedef struct walk {
    const gw_graph *graph;
    const gw_tile_ids *ids;
    content *contents; /* by tile id */
    bool keeps_codes;  /* in a GW_STATE tile, for the next step */
} walk;

static content *content_of(const walk *w, const gw_node *node, uint32_t operand)
{
    return &w->contents[w->ids->of_operand[node->first + operand]];
}

static gw_storage storage_of(const gw_graph *graph, gw_ref ref)
{
    return gw_graph_tile_info(graph, ref).storage;
}

static gw_status check_reads(const walk *w, const gw_node *node)
{
    const gw_graph *graph = w->graph;
    const gw_operand *operands = gw_graph_operands(graph, node);

    for (uint32_t i = 0; i < node->count; i++) {
        const gw_ref ref = operands[i].tile;
        const bool in_sight = graph->kept == GW_ALL_RANKS || graph->kept == ref.rank;
        if ((operands[i].access & GW_READ) && in_sight && !content_of(w, node, i)->written &&
            storage_of(graph, ref) == GW_SCRATCH)
            return gw_graph_blame(graph, node, "it reads %s, which is scratch and not yet written",
                                  gw_graph_tile_name(graph, ref).chars);
    }
    return GW_OK;
}

/* Codes of one size can differ in their coding and, through padding, in their length. */
static gw_status check_code(const walk *w, const gw_node *decoder)
{
    const gw_graph *graph = w->graph;
    const gw_node *encoder = content_of(w, decoder, decoder->count - 1)->encoder;
    if (encoder == NULL)
        return GW_OK;

    const gw_operand *operands = gw_graph_operands(graph, decoder);
    const gw_ref code = operands[decoder->count - 1].tile;
    const size_t wanted = gw_graph_tile_info(graph, operands[0].tile).count;
    const size_t made = gw_graph_tile_info(graph, gw_graph_operands(graph, encoder)[1].tile).count;

    if (gw_graph_kernel_of(graph, encoder)->coding.id !=
        gw_graph_kernel_of(graph, decoder)->coding.id)
        return gw_graph_blame(graph, decoder, "%s holds a code that node %u made by another coding",
                              gw_graph_tile_name(graph, code).chars, encoder->number);
    if (made != wanted)
        return gw_graph_blame(graph, decoder,
                              "%s holds a code that node %u made for %zu values, not %zu",
                              gw_graph_tile_name(graph, code).chars, encoder->number, made, wanted);
    return GW_OK;
}

static void note_writes(walk *w, const gw_node *node, gw_role role)
{
    const gw_operand *operands = gw_graph_operands(w->graph, node);
    const gw_node *moved = role == GW_ROLE_COPY ? content_of(w, node, 1)->encoder : NULL;

    for (uint32_t i = 0; i < node->count; i++)
        if (operands[i].access & GW_WRITE)
            *content_of(w, node, i) = (content){moved, true};
    if (role == GW_ROLE_ENCODE)
        content_of(w, node, 0)->encoder = node;
    w->keeps_codes |= moved != NULL && storage_of(w->graph, operands[0].tile) == GW_STATE;
}

static gw_status walk_step(walk *w)
{
    for (size_t n = 0; n < w->graph->nodes.count; n++) {
        const gw_node *node = &w->graph->nodes.at[n];
        const gw_role role = gw_graph_role(w->graph, node);

        GW_TRY(check_reads(w, node));
        if (role == GW_ROLE_DECODE || role == GW_ROLE_ACCUMULATE)
            GW_TRY(check_code(w, node));
        note_writes(w, node, role);
    }
    return GW_OK;
}

gw_status gw_graph_check(const gw_graph *graph)
{
    GW_CLEANUP(gw_tile_ids_free) gw_tile_ids ids = {0};

    GW_TRY(gw_graph_status(graph));
    GW_TRY(gw_tile_ids_make(graph, &ids));
    GW_AUTOFREE content *contents = gw_zeroed(ids.count, sizeof *contents);
    if (contents == NULL)
        return gw_fail_memory("checking the graph");

    walk w = {graph, &ids, contents};
    GW_TRY(walk_step(&w));
    if (!w.keeps_codes)
        return GW_OK;
    /* A code that is kept as state is decoded a step later, so that step is checked too. */
    for (size_t i = 0; i < graph->operands.count; i++)
        if (storage_of(graph, graph->operands.at[i].tile) != GW_STATE)
            contents[ids.of_operand[i]] = (content){0};
    return walk_step(&w);
}
