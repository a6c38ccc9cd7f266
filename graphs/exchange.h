/*
 * The moves that allreduce algorithms are made of. They encode, transfer and decode when there
 * is a codec, so an algorithm only says who gives what to whom.
 */
#ifndef GW_GRAPHS_EXCHANGE_H
#define GW_GRAPHS_EXCHANGE_H

#include "graphs/stripes.h"

#include <gradweave/graph.h>

#include <stdbool.h>

typedef struct gw_exchange {
    gw_graph *graph;
    const gw_stripes *stripes;
    gw_op op;
    double divisor;   /* of the total */
    gw_coding coding; /* zeroed for none */
    bool self;        /* an owner codes its own values too */

    /* All have the stripes' tiles. The residuals exist only with a codec. */
    gw_buffer in, out;
    gw_buffer value_residual; /* of partial sums, in the input's units */
    gw_buffer total_residual; /* of totals, in the output's units */
} gw_exchange;

/* A rank's running reduction of one tile. */
typedef struct gw_partial {
    int rank, tile;
    gw_ref values;
} gw_partial;

/* The rank's own input. */
gw_partial gw_exchange_own(const gw_exchange *x, int rank, int tile);

/* Replaces a partial with its own coding, as a peer would have received it. */
void gw_exchange_code_own(const gw_exchange *x, gw_partial *partial);

/* Adds `from`, which is then spent, into `to` on another rank. */
void gw_exchange_add(const gw_exchange *x, gw_partial *to, gw_partial from);

/* Turns a total into its rank's output. Returns the form in which it travels on. */
gw_ref gw_exchange_finish(const gw_exchange *x, gw_partial total);

/* Passes a finished total on to `rank` and its output. Returns it as that rank holds it. */
gw_ref gw_exchange_pass(const gw_exchange *x, int rank, int tile, gw_ref finished);

#endif
