/* A tensor cut into stripes, and each stripe into chunks of whole blocks. */
#ifndef GW_GRAPHS_COLLECTIVES_STRIPES_H
#define GW_GRAPHS_COLLECTIVES_STRIPES_H

#include <gradweave/core.h>

typedef struct gw_stripes {
    int count;
    int tiles;       /* chunks in all */
    int *first_tile; /* by stripe, and one more */
    size_t *lengths; /* by tile */
} gw_stripes;

/*
 * Cuts tensors that lie side by side, up to their `ends`. No block spans two of them. The blocks
 * are dealt to `owners` stripes by CNTK's rule, or with no owners each tensor is a stripe. A chunk
 * has at most `chunk` values, or else one block. Free `stripes` whatever this returns.
 */
gw_status gw_stripes_make(const size_t *ends, size_t tensors, int owners, size_t block,
                          size_t chunk, gw_stripes *stripes);
void gw_stripes_free(gw_stripes *stripes);

static inline int gw_stripes_chunks(const gw_stripes *stripes, int stripe)
{
    return stripes->first_tile[stripe + 1] - stripes->first_tile[stripe];
}

#endif
