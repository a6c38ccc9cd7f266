/*
 * What one rank does to a chunk in a collective. These encode and decode when there is a codec, so
 * the builder only says who gives what to whom.
 */
#ifndef GW_GRAPHS_COLLECTIVES_EXCHANGE_H
#define GW_GRAPHS_COLLECTIVES_EXCHANGE_H

#include "codelets/codecs/codec.h"
#include "graphs/algorithms/hops.h"
#include "graphs/collectives/method.h"
#include "graphs/collectives/stripes.h"

/* One tile of the tensor on its way through the rank. */
typedef struct gw_chunk {
    int stripe, root, tile;
    size_t count;
    gw_ref values;     /* the running reduction, or its code; then the total, as it travels */
    gw_ref out;        /* where the caller gets the total */
    gw_ref result;     /* `out`, or a temporary of f32 that is narrowed into it */
    bool sums_in_out;  /* rather than in a temporary */
    bool has_terms;    /* of other ranks */
    bool own_is_coded; /* by gw_exchange_code_own() */
    bool awaits_pair;  /* `values` is the first of the gathered codes */
} gw_chunk;

/* What is added to a sum. */
typedef struct gw_term {
    gw_ref tile;
    int input_of; /* the rank that it comes from; -1 for a partial sum */
} gw_term;

/* A collective that is being declared. */
typedef struct gw_exchange {
    gw_graph *graph;
    const gw_topology *topology;
    const gw_collective *c;
    const gw_options *options;
    int ranks;
    gw_op op;
    double divisor; /* of the total */
    gw_method method;
    gw_stripes stripes;
    gw_collective_buffers buffers;
    gw_coding coding;    /* zeroed for none */
    bool coding_by_tile; /* a coding for each tile follows it, which knows its tensors and rows */
    gw_scheme scheme;
    bool inspects_code; /* rather than the result */
    bool narrows;       /* an f16 result that is not exact is formed in f32; see carry.h */

    GW_ARRAY(gw_chunk) first_round; /* a chunk of each stripe that has any */
    int rank;                       /* whose part is being declared */
    GW_ARRAY(gw_chunk) chunks;      /* of its present round */
    gw_hops hops;
    GW_ARRAY(gw_term) terms; /* gathered, and not yet added */
} gw_exchange;

/* In rounds.c: declares the nodes, through the calls below, once the buffers are declared. */
void gw_build_rounds(gw_exchange *x);

static inline bool gw_exchange_gets_result(const gw_exchange *x, const gw_chunk *chunk)
{
    return x->c->kind == GW_ALLREDUCE || x->rank == chunk->root;
}

/* Starts a reduction from the rank's input. */
void gw_exchange_take_input(const gw_exchange *x, gw_chunk *chunk);

/* Returns the code of the chunk's values. A total has a residual and random numbers of its own. */
gw_ref gw_exchange_encode(const gw_exchange *x, const gw_chunk *chunk, bool is_total);

/* Replaces the values, once, with their own coding, as a peer would have received them. */
void gw_exchange_code_own(const gw_exchange *x, gw_chunk *chunk);

/* gw_graph_move() of a gathered term, which is a code if there is a codec, into a temporary. */
gw_ref gw_exchange_move_term(const gw_exchange *x, const gw_chunk *chunk, gw_route route,
                             gw_ref term);

/* The rank's share of a hop up, which adds the sender's values to the receiver's. */
void gw_exchange_add(const gw_exchange *x, gw_chunk *chunk, gw_hop hop);

/* Adds the next gathered term to the values, which are gw_no_tile() before the first. */
void gw_exchange_collect(const gw_exchange *x, gw_chunk *chunk, gw_term term);

/* Puts a total into the result as any other ranks will get it, and readies it to travel. */
void gw_exchange_finish(const gw_exchange *x, gw_chunk *chunk);

/* The rank's share of a hop down, which gives the receiver its result. */
void gw_exchange_pass(const gw_exchange *x, gw_chunk *chunk, gw_route route);

/* A mean of finite inputs cannot overflow, so it is narrowed at once. */
static inline bool gw_exchange_needs_probes(const gw_exchange *x)
{
    return x->narrows && x->options->op != GW_REDUCE_MEAN;
}

/* Returns the places to probe. Only for a rank that gets the result. */
gw_ref gw_exchange_locate(const gw_exchange *x, const gw_chunk *chunk);

/* Replaces the places by the rank's inputs there. */
void gw_exchange_probe(const gw_exchange *x, const gw_chunk *chunk, gw_ref places);

/* Puts the result into the output, given the probes' sums or gw_no_tile(). */
void gw_exchange_narrow(const gw_exchange *x, const gw_chunk *chunk, gw_ref sums);

#endif
