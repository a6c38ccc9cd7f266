/* A tensor cut into stripes, and each stripe into chunks of whole blocks. */
#ifndef GW_GRAPHS_COLLECTIVES_STRIPES_H
#define GW_GRAPHS_COLLECTIVES_STRIPES_H

#include <gradweave/core.h>

typedef struct gw_stripes {
    int count;
    int rounds;      /* the most chunks in a stripe */
    int tiles;       /* chunks in all */
    int *first_tile; /* by stripe, and one more */
    size_t *lengths; /* by tile */
} gw_stripes;

/* The first of the `blocks` that `owner` has, by CNTK's rule. */
size_t gw_stripe_start(size_t blocks, int owners, int owner);

/* How many of a tensor's `count` values that rule gives to `owner`. */
size_t gw_stripe_length(size_t count, size_t block, int owners, int owner);

/*
 * Cuts `count` stripes of the given sizes into chunks of at most `chunk` values, or else of one
 * block. Free `stripes` whatever this returns.
 */
gw_status gw_stripes_make(const size_t *sizes, int count, size_t block, size_t chunk,
                          gw_stripes *stripes);
void gw_stripes_free(gw_stripes *stripes);

static inline int gw_stripes_chunks(const gw_stripes *stripes, int stripe)
{
    return stripes->first_tile[stripe + 1] - stripes->first_tile[stripe];
}

#endif
