/* A tensor cut into one stripe for each owner, and each stripe into chunks of whole blocks. */
#ifndef GW_GRAPHS_STRIPES_H
#define GW_GRAPHS_STRIPES_H

#include <gradweave/core.h>

typedef struct gw_stripes {
    int owners;
    int rounds;      /* the most chunks in a stripe */
    int tiles;       /* chunks in all */
    int *first_tile; /* owners + 1 */
    size_t *lengths; /* by tile */
} gw_stripes;

/* The first of the `blocks` that `owner` has, by CNTK's rule. */
size_t gw_stripe_start(size_t blocks, int owners, int owner);

/* Chunks have at most `chunk` values, or else one block. Free `stripes` whatever this returns. */
gw_status gw_stripes_make(size_t count, size_t block, size_t chunk, int owners,
                          gw_stripes *stripes);
void gw_stripes_free(gw_stripes *stripes);

/* The tile that is chunk `round` of the owner's stripe; -1 if the stripe is shorter. */
static inline int gw_stripes_tile(const gw_stripes *stripes, int owner, int round)
{
    const int tile = stripes->first_tile[owner] + round;
    return tile < stripes->first_tile[owner + 1] ? tile : -1;
}

#endif
