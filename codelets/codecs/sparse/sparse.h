/*
 * The definitions and wire formats of top-k and random-k. Top-k keeps the k largest magnitudes of
 * input + residual, and ties go to the lower index. Random-k keeps the positions of draws.h. For an
 * input x and a residual e among n values, it sends x n/k + e max(k/n, 1/4) under feedback=auto,
 * x + e under feedback=on, and x n/k under feedback=off. Values that overflow saturate.
 *
 * A code starts with the k kept values, in the tensor's type. If any input is not finite they are
 * NaN, all of the code decodes to NaN, and the residual stays as it was. Random-k sends nothing
 * else, so codes of one step can be summed as they are.
 *
 * Top-k adds its ascending indices in Elias-Fano form: the low byte of each, and then a bit string,
 * low bit first, in which index number j sets bit (index >> 8) + j. Zeros pad both to 8 bytes.
 */
#ifndef GW_CODELETS_CODECS_SPARSE_SPARSE_H
#define GW_CODELETS_CODECS_SPARSE_SPARSE_H

#include "base/array.h"

#include <gradweave/core.h>

typedef struct gw_sparsifier {
    gw_dtype type; /* GW_F32 or GW_F64 */
    double ratio;  /* in (0, 1] */

    /* Random-k only. Its positions follow from the first three, which must be the same wherever a
     * code is made or read. `step` counts up by one; `stream` tells tensors and chunks apart. */
    uint64_t seed, step, stream;
    bool unbiased; /* scales the kept inputs by count / k */
    size_t least;  /* values that are kept whatever the ratio, if there are so many */
} gw_sparsifier;

/* ceil(count * ratio), where 100 * 0.07 is 7 although its product in binary is a little more. */
GW_ANYWHERE size_t gw_sparse_kept(const gw_sparsifier *s, size_t count)
{
    const double share = (double)count * s->ratio * (1 - 0x1p-50);
    return GW_MIN(GW_MAX((size_t)share + 1, s->least), count);
}

GW_ANYWHERE size_t gw_randk_bytes(const gw_sparsifier *s, size_t count)
{
    return gw_sparse_kept(s, count) * (s->type == GW_F32 ? 4 : 8);
}

/* Where the parts of a top-k code start, and where it ends. */
typedef struct gw_topk_layout {
    size_t low, high, end;
} gw_topk_layout;

GW_ANYWHERE gw_topk_layout gw_topk_layout_of(const gw_sparsifier *s, size_t count)
{
    const size_t kept = gw_sparse_kept(s, count);
    const size_t low = gw_randk_bytes(s, count);
    const size_t high = gw_round_up(low + kept, 8);
    return (gw_topk_layout){low, high, high + 8 * gw_divide_up(kept + count / 256, 64)};
}

GW_ANYWHERE size_t gw_topk_bytes(const gw_sparsifier *s, size_t count)
{
    return gw_topk_layout_of(s, count).end;
}

#endif
