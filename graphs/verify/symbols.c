#include "graphs/verify/symbols.h"

#include <string.h>

static bool is_alias(const gw_symbols *s, gw_ref ref)
{
    return s->in_place && ref.buffer == s->out.id;
}

/* In place, a tile of `out` stands for its twin in `in`, if any node touches that. */
static gw_content *content_at(const gw_symbols *s, gw_ref ref, uint32_t id)
{
    const uint32_t twin =
        is_alias(s, ref) ? gw_tile_ids_find(s->ids, gw_tile(s->in, ref.rank, ref.tile)) : 0;
    return &s->contents[twin != 0 ? twin : id];
}

static gw_symbol initial_symbol(const gw_symbols *s, gw_ref ref)
{
    if (is_alias(s, ref))
        ref.buffer = s->in.id;
    return (gw_symbol){.expression = gw_hash(0, &ref, sizeof ref),
                       .sum = gw_term_hash(ref.rank),
                       .divisor = 1,
                       .terms = 1,
                       .origin = ref,
                       .kind = ref.buffer == s->in.id ? GW_SYMBOL_TERMS : GW_SYMBOL_FOREIGN,
                       .op = GW_NO_OP};
}

/* The node being run. */
typedef struct visit {
    gw_symbols *s;
    const gw_node *node;
    uint32_t index;
} visit;

/* Appends a symbol, for which gw_symbols_run() has made room. */
static uint32_t add(const visit *t, gw_symbol symbol)
{
    symbol.node = t->index;
    t->s->all.at[t->s->all.count] = symbol;
    return (uint32_t)t->s->all.count++;
}

static gw_ref tile_of(const visit *t, uint32_t operand)
{
    return gw_graph_operands(t->s->graph, t->node)[operand].tile;
}

static gw_content *content_of(const visit *t, uint32_t operand)
{
    return content_at(t->s, tile_of(t, operand), t->s->ids->of_operand[t->node->first + operand]);
}

static uint32_t load(const visit *t, uint32_t operand)
{
    gw_content *content = content_of(t, operand);

    if (content->symbol == 0)
        content->symbol = add(t, initial_symbol(t->s, tile_of(t, operand)));
    return content->symbol;
}

/* Whether an encode left a residual in this very tile, and not a copy of one. */
static bool is_residual(const gw_symbols *s, const gw_content *content)
{
    const gw_symbol *symbol = &s->all.at[content->symbol];
    return symbol->kind == GW_SYMBOL_RESIDUAL && symbol->node + 1 == content->writer_plus_one;
}

static gw_status store(const visit *t, uint32_t operand, uint32_t symbol)
{
    gw_content *content = content_of(t, operand);
    const gw_graph *graph = t->s->graph;

    /* The next step would add whatever this leaves there to its inputs. */
    if (is_residual(t->s, content) && gw_graph_role(graph, t->node) != GW_ROLE_ENCODE)
        return gw_graph_blame(graph, t->node, "it overwrites %s, the residual of node %u",
                              gw_graph_tile_name(graph, tile_of(t, operand)).chars,
                              content->writer_plus_one - 1);
    *content = (gw_content){symbol, t->index + 1};
    return GW_OK;
}

/* The node's kernel, applied to `a` and perhaps `b`; the terms are still those of `a`. */
static gw_symbol apply(const visit *t, uint32_t a, uint32_t b)
{
    const gw_kernel_info *kernel = gw_graph_kernel_of(t->s->graph, t->node);
    gw_symbol result = t->s->all.at[a];
    uint64_t words[] = {0,
                        kernel->role,
                        kernel->op,
                        kernel->coding.id,
                        t->s->all.at[b].expression,
                        gw_graph_tile_info(t->s->graph, tile_of(t, 0)).type,
                        0};

    memcpy(&words[0], &kernel->divisor, sizeof kernel->divisor);
    /* Two encodes of the same values may draw other random numbers. */
    if (kernel->role == GW_ROLE_ENCODE && kernel->codec.kind->random)
        words[GW_LENGTH(words) - 1] = t->node->number;
    result.expression = gw_hash(result.expression, words, sizeof words);
    result.divisor *= kernel->divisor;
    result.operands[0] = a;
    result.operands[1] = b;
    return result;
}

static bool same_units(const gw_symbol *a, const gw_symbol *b)
{
    return a->origin.tile == b->origin.tile && a->divisor == b->divisor;
}

/* An operand that is not made of terms is passed on unchanged, so that errors name their cause. */
static uint32_t transform(const visit *t, uint32_t a)
{
    return t->s->all.at[a].kind == GW_SYMBOL_TERMS ? add(t, apply(t, a, 0)) : a;
}

/* Widening changes no value, so ranks may differ in where they do it. */
static uint32_t convert(const visit *t)
{
    const uint32_t a = load(t, 1);
    return gw_graph_tile_info(t->s->graph, tile_of(t, 0)).type == GW_F32 ? a : transform(t, a);
}

static uint32_t combine(const visit *t, gw_op op)
{
    const uint32_t a = load(t, 1);
    const uint32_t b = load(t, 2);
    const gw_symbol *x = &t->s->all.at[a];
    const gw_symbol *y = &t->s->all.at[b];
    if (x->kind != GW_SYMBOL_TERMS || y->kind != GW_SYMBOL_TERMS)
        return x->kind != GW_SYMBOL_TERMS ? a : b;

    gw_symbol result = apply(t, a, b);
    result.sum += y->sum;
    result.terms = gw_add_terms(x->terms, y->terms);
    result.op = (int8_t)op;
    if (!same_units(x, y) || (x->op != GW_NO_OP && x->op != result.op) ||
        (y->op != GW_NO_OP && y->op != result.op))
        result.kind = GW_SYMBOL_CLASH;
    return add(t, result);
}

/* A residual is no term, as long as it only ever holds what was lost of the same values. */
static gw_status encode_with_residual(const visit *t)
{
    const uint32_t a = load(t, 1);
    const uint32_t b = load(t, 2);
    const gw_symbol *residual = &t->s->all.at[b];
    gw_symbol code = apply(t, a, b);
    gw_symbol lost = code;

    const bool fresh = content_of(t, 2)->writer_plus_one == 0 && residual->kind != GW_SYMBOL_TERMS;
    const bool usable = code.kind == GW_SYMBOL_TERMS;
    if (!fresh && !(is_residual(t->s, content_of(t, 2)) && same_units(&code, residual)))
        code.kind = GW_SYMBOL_CLASH;
    lost.kind = usable ? GW_SYMBOL_RESIDUAL : GW_SYMBOL_UNKNOWN;
    lost.expression = gw_hash_number(code.expression, GW_SYMBOL_RESIDUAL);

    GW_TRY(store(t, 0, usable ? add(t, code) : a));
    return store(t, 2, add(t, lost));
}

static gw_status run_callers_node(const visit *t)
{
    const gw_operand *operands = gw_graph_operands(t->s->graph, t->node);
    const uint32_t unknown = add(t, (gw_symbol){.kind = GW_SYMBOL_UNKNOWN});

    for (uint32_t i = 0; i < t->node->count; i++) {
        /* A port that comes before any use of a tile is where the caller gives its input. */
        const bool gives = t->node->kind == GW_NODE_PORT &&
                           operands[i].tile.buffer == t->s->in.id && content_of(t, i)->symbol == 0;
        if ((operands[i].access & GW_WRITE) && !gives)
            GW_TRY(store(t, i, unknown));
    }
    return GW_OK;
}

static gw_status run_node(const visit *t)
{
    switch (gw_graph_role(t->s->graph, t->node)) {
    case GW_ROLE_COPY:
        return store(t, 0, load(t, 1));
    case GW_ROLE_REDUCE:
        return store(t, 0, combine(t, gw_graph_kernel_of(t->s->graph, t->node)->op));
    case GW_ROLE_ACCUMULATE:
    case GW_ROLE_MERGE:
        return store(t, 0, combine(t, GW_OP_SUM));
    case GW_ROLE_DIVIDE:
        return store(t, 0, transform(t, load(t, 0)));
    case GW_ROLE_ENCODE:
        return t->node->count > 2 ? encode_with_residual(t) : store(t, 0, transform(t, load(t, 1)));
    case GW_ROLE_DECODE:
    case GW_ROLE_MOMENTUM:
        return store(t, 0, transform(t, load(t, 1)));
    case GW_ROLE_CONVERT:
        return store(t, 0, convert(t));
    case GW_ROLE_AUDIT:
    case GW_ROLE_USER:
        break;
    }
    return run_callers_node(t);
}

gw_status gw_symbols_run(gw_symbols *s)
{
    enum {
        MOST_A_NODE = 4 /* two operands' first symbols, a code and a residual */
    };

    s->contents = gw_zeroed(s->ids->count, sizeof *s->contents);
    if (s->contents == NULL || !gw_array_push(&s->all, (gw_symbol){0}))
        return gw_fail_memory("checking an allreduce");
    for (uint32_t n = 0; n < s->graph->nodes.count; n++) {
        if (!gw_array_reserve(&s->all, MOST_A_NODE))
            return gw_fail_memory("checking an allreduce");
        GW_TRY(run_node(&(visit){s, &s->graph->nodes.at[n], n}));
    }
    return GW_OK;
}

gw_symbol gw_symbols_result(const gw_symbols *s, gw_ref tile, const gw_node **writer)
{
    const gw_content *content = content_at(s, tile, gw_tile_ids_find(s->ids, tile));

    *writer =
        content->writer_plus_one != 0 ? &s->graph->nodes.at[content->writer_plus_one - 1] : NULL;
    return content->symbol != 0 ? s->all.at[content->symbol] : initial_symbol(s, tile);
}
