/* Cutting and coding tensors that lie side by side, so that no block spans two of them. */
#ifndef GW_GRAPHS_COLLECTIVES_BUCKET_H
#define GW_GRAPHS_COLLECTIVES_BUCKET_H

#include "graphs/collectives/collective.h"
#include "graphs/collectives/stripes.h"

/* Deals the tensors' blocks into `count` stripes by CNTK's rule. Free `stripes` in any case. */
gw_status gw_bucket_cut(const gw_bucketing *bucket, int count, size_t block, size_t chunk,
                        gw_stripes *stripes);

/* Declares a coding for each tile, right after `coding`, if the tiles need their own. */
void gw_bucket_add_codings(gw_graph *graph, const gw_bucketing *bucket, gw_coding coding,
                           const gw_stripes *stripes);

static inline gw_coding gw_bucket_coding(const gw_bucketing *bucket, gw_coding coding, int tile)
{
    return bucket->tensors > 1 ? (gw_coding){coding.id + 1 + tile} : coding;
}

#endif
