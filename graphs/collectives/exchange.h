/*
 * The moves that collectives are made of. They encode, transfer and decode when there is a codec,
 * and follow the topology's relays when asked to, so a builder only says who gives what to whom.
 */
#ifndef GW_GRAPHS_COLLECTIVES_EXCHANGE_H
#define GW_GRAPHS_COLLECTIVES_EXCHANGE_H

#include "codelets/codecs/codec.h"
#include "graphs/collectives/collective.h"

typedef struct gw_exchange {
    gw_graph *graph;
    const gw_topology *routes; /* NULL if all transfers are direct */
    gw_op op;
    double divisor; /* of the total */
    bool is_mean;
    gw_coding coding; /* zeroed for none */
    gw_scheme scheme;
    double momentum;
    const gw_bucketing *bucket;
    bool inspects_code; /* rather than the result */
    gw_collective_buffers buffers;
    gw_range_kernels range;

    /* With a carry, a tile's results wait in f32 until all ranks have theirs. Else NULL. */
    gw_ref *results; /* by tile and rank */
    int *arrivals;   /* by tile */
} gw_exchange;

/* A rank's running reduction of one tile. */
typedef struct gw_partial {
    int tile;
    gw_ref values; /* with a GW_MERGED codec, their code */
    gw_ref home;   /* where sums should build up; gw_no_tile() for a temporary */
    int terms;     /* the ranks whose inputs it holds */
} gw_partial;

/* The rank's input, as the start of a reduction. */
gw_partial gw_exchange_own(const gw_exchange *x, int rank, int tile);

/* dst = src, along the route if there is one. */
void gw_exchange_move(const gw_exchange *x, gw_ref dst, gw_ref src);

/* Moves `src` into a new temporary on `rank`. */
gw_ref gw_exchange_send(const gw_exchange *x, int rank, gw_ref src);

/* Returns the code of a partial. */
gw_ref gw_exchange_encode(const gw_exchange *x, gw_partial partial);

/* Replaces a partial with its own coding, as a peer would have received it. */
void gw_exchange_code_own(const gw_exchange *x, gw_partial *partial);

/* Adds `from`, which is then spent, into `to` on another rank; `exact` bypasses the codec. */
void gw_exchange_add(const gw_exchange *x, gw_partial *to, gw_partial from, bool exact);

/* Puts a total that stays on its rank into `out`. */
void gw_exchange_keep(const gw_exchange *x, gw_ref out, gw_partial total);

/* Puts a total into `out` as the other ranks will get it. Returns the form in which it travels. */
gw_ref gw_exchange_finish(const gw_exchange *x, gw_ref out, gw_partial total);

/* Passes that form on into another rank's `out`. Returns it as that rank holds it. */
gw_ref gw_exchange_pass(const gw_exchange *x, gw_ref out, gw_ref finished);

/*
 * Adds a gathered code of `tile` to `sum`, which is gw_no_tile() at first, and returns the new sum.
 * Once that has the `terms` of all ranks, completes `out`.
 */
gw_ref gw_exchange_collect(const gw_exchange *x, gw_ref out, gw_ref sum, int tile, gw_ref code,
                           int terms);

#endif
