/*
 * Runs a step on symbols in place of values, to learn whose inputs end up where.
 *
 * A symbol has a fixed size, however many inputs it holds. Two hashes stand for it: one of its
 * expression, and a sum that ignores the order of its terms. Only to explain a failure are the
 * links to its operands followed.
 */
#ifndef GW_GRAPHS_VERIFY_SYMBOLS_H
#define GW_GRAPHS_VERIFY_SYMBOLS_H

#include "graphs/ir/tile_ids.h"

typedef enum gw_symbol_kind {
    GW_SYMBOL_TERMS,    /* inputs: one, or a reduction of several, or the code of that */
    GW_SYMBOL_FOREIGN,  /* what a tile other than the input held when the step began */
    GW_SYMBOL_RESIDUAL, /* what an encode lost */
    GW_SYMBOL_UNKNOWN,  /* written by the caller or its kernel */
    GW_SYMBOL_CLASH     /* made of operands that do not go together */
} gw_symbol_kind;

enum {
    GW_NO_OP = -1
};

typedef struct gw_symbol {
    uint64_t expression;
    uint64_t sum;         /* of gw_term_hash() over its terms */
    double divisor;       /* of every term */
    uint32_t terms;       /* how many, up to UINT32_MAX */
    uint32_t operands[2]; /* earlier symbols; 0 for none */
    uint32_t node;        /* the index of the one that made it */
    gw_ref origin;        /* the tile that it began in; for terms, that of the first */
    uint8_t kind;
    int8_t op; /* GW_NO_OP for one term */
} gw_symbol;

typedef struct gw_content {
    uint32_t symbol;          /* 0 while no node has touched the tile */
    uint32_t writer_plus_one; /* the index of the last node that wrote it */
} gw_content;

typedef struct gw_symbols {
    const gw_graph *graph;
    const gw_tile_ids *ids;
    gw_buffer in, out;
    bool in_place;           /* `out` is taken for `in` */
    gw_content *contents;    /* by tile id */
    GW_ARRAY(gw_symbol) all; /* from index 1 */
} gw_symbols;

/* Fills `contents` and `all` from the other fields. Free those two whatever this returns. */
gw_status gw_symbols_run(gw_symbols *s);

/* What a buffer's tile holds at the end. `writer` is NULL if no node wrote it. */
gw_symbol gw_symbols_result(const gw_symbols *s, gw_ref tile, const gw_node **writer);

static inline uint64_t gw_term_hash(int rank)
{
    return gw_hash_number(0, (uint64_t)rank);
}

static inline uint32_t gw_add_terms(uint32_t a, uint32_t b)
{
    return a < UINT32_MAX - b ? a + b : UINT32_MAX;
}

#endif
