#include "graphs/collectives/bucket.h"

#include "base/hash.h"
#include "graphs/ir/graph.h"

#include <stdlib.h>

/* A place among the bucket's values, always at the start of a block. */
typedef struct cursor {
    const size_t *end; /* of the tensor that it is in */
    size_t position;
} cursor;

/* Moves past so many blocks, and returns the values in them. */
static size_t advance(cursor *at, size_t block, size_t blocks)
{
    const size_t from = at->position;

    while (blocks > 0) {
        const size_t taken = GW_MIN(blocks, gw_divide_up(*at->end - at->position, block));
        at->position = GW_MIN(at->position + taken * block, *at->end);
        blocks -= taken;
        at->end += at->position == *at->end;
    }
    return at->position - from;
}

gw_status gw_bucket_cut(const gw_bucketing *bucket, int count, size_t block, size_t chunk,
                        gw_stripes *stripes)
{
    size_t *sizes = gw_zeroed((size_t)count, sizeof *sizes);
    size_t blocks = 0;
    if (sizes == NULL)
        return gw_fail_memory("a bucket's stripes");

    /* Cut in units of blocks first, and then measure each tile in values. */
    for (size_t i = 0; i < bucket->tensors; i++)
        blocks += gw_divide_up(bucket->ends[i] - (i > 0 ? bucket->ends[i - 1] : 0), block);
    for (int stripe = 0; stripe < count; stripe++)
        sizes[stripe] = gw_stripe_length(blocks, 1, count, stripe);
    const gw_status status = gw_stripes_make(sizes, count, 1, chunk / block, stripes);
    free(sizes);

    cursor at = {bucket->ends, 0};
    for (int tile = 0; status == GW_OK && tile < stripes->tiles; tile++)
        stripes->lengths[tile] = advance(&at, block, stripes->lengths[tile]);
    return status;
}

void gw_bucket_add_codings(gw_graph *graph, const gw_bucketing *bucket, gw_coding coding,
                           const gw_stripes *stripes)
{
    size_t position = 0;

    graph->hash = gw_hash(graph->hash, bucket->ends, bucket->tensors * sizeof *bucket->ends);
    for (int tile = 0; bucket->tensors > 1 && tile < stripes->tiles && gw_graph_ok(graph); tile++) {
        const gw_codec codec =
            gw_codec_at(graph->codings.at[coding.id - 1], bucket->ends, bucket->tensors, position);
        if (!gw_array_push(&graph->codings, codec))
            gw_graph_accept(graph, gw_fail_memory("the graph's codings"));
        position += stripes->lengths[tile];
    }
}
