/* gw_graph_check_allreduce(): judges the symbols that a step leaves in `out`. */
#include "graphs/verify/symbols.h"

#include <gradweave/check.h>

#include <stdlib.h>
#include <string.h>

/* What one tile of `out` holds in the end. */
typedef struct result {
    gw_ref tile;
    gw_symbol symbol;
    const gw_node *writer;
} result;

static const char *op_name(int op)
{
    return op == GW_NO_OP ? "value" : gw_op_name((gw_op)op);
}

/* Such as `a sum of "in"[2] divided by 4`. */
static gw_text describe(const gw_symbols *s, const gw_symbol *symbol)
{
    const gw_node *maker = &s->graph->nodes.at[symbol->node];
    gw_text text = {0};

    if (symbol->kind == GW_SYMBOL_FOREIGN) {
        gw_text_add(&text, "what %s held before the step",
                    gw_graph_tile_name(s->graph, symbol->origin).chars);
    } else if (symbol->kind == GW_SYMBOL_UNKNOWN || symbol->kind == GW_SYMBOL_CLASH) {
        gw_text_add(&text, "unknown values from node %u (%s)", maker->number,
                    gw_graph_node_name(s->graph, maker));
    } else {
        gw_text_add(&text, "a %s of \"%s\"[%d]",
                    symbol->kind == GW_SYMBOL_RESIDUAL ? "residual" : op_name(symbol->op),
                    s->graph->buffers.at[s->in.id - 1].name, symbol->origin.tile);
        if (symbol->divisor != 1)
            gw_text_add(&text, " divided by %.15g", symbol->divisor);
    }
    return text;
}

static gw_status explain_unwritten(const gw_symbols *s, const result *r)
{
    return gw_fail(GW_ERR_GRAPH, "no node writes %s", gw_graph_tile_name(s->graph, r->tile).chars);
}

static gw_status explain_clash(const gw_symbols *s, const result *r)
{
    const gw_node *node = &s->graph->nodes.at[r->symbol.node];
    const bool encodes = gw_graph_role(s->graph, node) == GW_ROLE_ENCODE;

    return gw_graph_blame(s->graph, node, "on the way to %s, it takes the %s of %s and %s%s",
                          gw_graph_tile_name(s->graph, r->tile).chars,
                          encodes ? "code" : op_name(r->symbol.op),
                          describe(s, &s->all.at[r->symbol.operands[0]]).chars,
                          encodes ? "a residual that holds " : "",
                          describe(s, &s->all.at[r->symbol.operands[1]]).chars);
}

/* An encode's residual is a link, but not a term. */
static uint32_t term_operand(const gw_symbols *s, const gw_symbol *symbol, int i)
{
    return s->all.at[symbol->operands[i]].kind == GW_SYMBOL_TERMS ? symbol->operands[i] : 0;
}

/* Expands `root`: how often each symbol is a part of it, and how often each rank's input. */
static void count_terms(const gw_symbols *s, const gw_symbol *root, uint32_t *uses, uint32_t *times)
{
    for (size_t n = s->all.count; n > 0; n--) {
        const gw_symbol *symbol = n == s->all.count ? root : &s->all.at[n];
        const uint32_t weight = symbol == root ? 1 : uses[n];
        if (weight > 0 && symbol->operands[0] == 0)
            times[symbol->origin.rank] = gw_add_terms(times[symbol->origin.rank], weight);
        for (int i = 0; i < 2; i++) {
            uint32_t *operand = &uses[term_operand(s, symbol, i)];
            *operand = gw_add_terms(*operand, weight);
        }
    }
}

/* The first node that has `rank` in both operands. Turns `uses` into "is used, and holds it". */
static const gw_node *find_repeat(const gw_symbols *s, const gw_symbol *root, int rank,
                                  uint32_t *uses)
{
    uses[0] = 0;
    for (size_t n = 1; n < s->all.count; n++) {
        const gw_symbol *symbol = &s->all.at[n];
        if (uses[n] == 0)
            continue;
        uses[n] = symbol->operands[0] == 0
                      ? symbol->origin.rank == rank
                      : uses[term_operand(s, symbol, 0)] + uses[term_operand(s, symbol, 1)];
        if (uses[n] > 1)
            return &s->graph->nodes.at[symbol->node];
    }
    return &s->graph->nodes.at[root->node];
}

static gw_status explain_terms(const gw_symbols *s, const result *r)
{
    const int ranks = s->graph->ranks;
    GW_AUTOFREE uint32_t *uses = gw_zeroed(s->all.count + (size_t)ranks, sizeof *uses);
    if (uses == NULL)
        return gw_fail_memory("explaining why a graph is no allreduce");
    uint32_t *times = uses + s->all.count;
    count_terms(s, &r->symbol, uses, times);

    int missing = -1;
    int repeated = -1;
    for (int rank = ranks; rank-- > 0;) {
        missing = times[rank] == 0 ? rank : missing;
        repeated = times[rank] > 1 ? rank : repeated;
    }

    gw_text fault = {0};
    if (repeated >= 0)
        gw_text_add(&fault, "rank %d is counted %s%s", repeated,
                    times[repeated] == 2 ? "twice" : "more than twice",
                    missing >= 0 ? " and " : "");
    if (missing >= 0)
        gw_text_add(&fault, "rank %d is missing", missing);
    const gw_node *node = repeated >= 0 ? find_repeat(s, &r->symbol, repeated, uses) : r->writer;
    return gw_graph_blame(s->graph, node, "%s in %s", fault.chars,
                          gw_graph_tile_name(s->graph, r->tile).chars);
}

/* `everyone` is the sum that each rank's term, taken once, gives. */
static gw_status check_terms(const gw_symbols *s, const result *r, uint64_t everyone)
{
    const gw_symbol *symbol = &r->symbol;
    const bool of_its_tile = symbol->kind == GW_SYMBOL_TERMS && symbol->origin.tile == r->tile.tile;

    /* The count matters too, since doubling a term 64 times takes it out of the sum. */
    if (of_its_tile && symbol->terms == (uint32_t)s->graph->ranks && symbol->sum == everyone)
        return GW_OK;
    if (r->writer == NULL)
        return explain_unwritten(s, r);
    if (symbol->kind == GW_SYMBOL_CLASH)
        return explain_clash(s, r);
    if (of_its_tile)
        return explain_terms(s, r);
    return gw_graph_blame(s->graph, r->writer, "%s is left with %s",
                          gw_graph_tile_name(s->graph, r->tile).chars, describe(s, symbol).chars);
}

/* `first` is the first result of all, or that of the same tile on rank 0. */
static gw_status check_alike(const gw_symbols *s, const result *r, const result *first)
{
    const gw_graph *graph = s->graph;
    const bool alike =
        r->symbol.op == first->symbol.op && r->symbol.divisor == first->symbol.divisor;

    if (!alike && r->writer == NULL)
        return explain_unwritten(s, r);
    if (!alike)
        return gw_graph_blame(
            graph, r->writer, "%s is left with %s, but %s with %s",
            gw_graph_tile_name(graph, r->tile).chars, describe(s, &r->symbol).chars,
            gw_graph_tile_name(graph, first->tile).chars, describe(s, &first->symbol).chars);
    if (r->tile.tile == first->tile.tile && r->symbol.expression != first->symbol.expression)
        return gw_graph_blame(graph, r->writer,
                              "%s may differ in its bits from rank 0's: nodes %u and %u reach "
                              "them in different ways",
                              gw_graph_tile_name(graph, r->tile).chars, r->symbol.node,
                              first->symbol.node);
    return GW_OK;
}

static gw_status check_results(const gw_symbols *s)
{
    const gw_graph *graph = s->graph;
    uint64_t everyone = 0;
    result first = {0};

    for (int rank = 0; rank < graph->ranks; rank++)
        everyone += gw_term_hash(rank);
    for (int tile = 0; tile < gw_graph_tiles(graph, s->out); tile++) {
        if (gw_graph_tile_info(graph, gw_tile(s->out, 0, tile)).count == 0)
            continue;
        for (int rank = 0; rank < graph->ranks; rank++) {
            result r = {.tile = gw_tile(s->out, rank, tile)};
            r.symbol = gw_symbols_result(s, r.tile, &r.writer);
            GW_TRY(check_terms(s, &r, everyone));
            if (first.tile.buffer != 0)
                GW_TRY(check_alike(s, &r, &first));
            if (rank == 0)
                first = r;
        }
    }
    return GW_OK;
}

static gw_status check_step(gw_symbols s)
{
    gw_status status = gw_symbols_run(&s);

    if (status == GW_OK)
        status = check_results(&s);
    if (status == GW_ERR_GRAPH && s.in_place)
        gw_set_error("%s, if \"%s\" and \"%s\" share an address", gw_last_error(),
                     s.graph->buffers.at[s.in.id - 1].name, s.graph->buffers.at[s.out.id - 1].name);
    free(s.contents);
    free(s.all.at);
    return status;
}

static gw_status check_buffers(const gw_graph *graph, const gw_buffer_info *in,
                               const gw_buffer_info *out)
{
    if (graph->kept != GW_ALL_RANKS)
        return gw_fail(GW_ERR_ARGUMENT, "the graph has only the nodes of rank %d", graph->kept);
    if (in == NULL || out == NULL)
        return gw_fail(GW_ERR_ARGUMENT, "`%s` is not a buffer of this graph",
                       in == NULL ? "in" : "out");
    if (in->type != out->type || in->tiles != out->tiles ||
        memcmp(in->starts, out->starts, ((size_t)in->tiles + 1) * sizeof *in->starts) != 0)
        return gw_fail(GW_ERR_ARGUMENT, "\"%s\" and \"%s\" differ in their type or their tiles",
                       in->name, out->name);
    return GW_OK;
}

gw_status gw_graph_check_allreduce(const gw_graph *graph, gw_buffer in, gw_buffer out)
{
    GW_CLEANUP(gw_tile_ids_free) gw_tile_ids ids = {0};

    GW_TRY(gw_graph_check(graph));
    GW_TRY(gw_tile_ids_make(graph, &ids));
    GW_TRY(check_buffers(graph, gw_graph_find_buffer(graph, in.id),
                         gw_graph_find_buffer(graph, out.id)));
    GW_TRY(check_step((gw_symbols){graph, &ids, in, out, .in_place = false}));
    return in.id != out.id ? check_step((gw_symbols){graph, &ids, in, out, .in_place = true})
                           : GW_OK;
}
