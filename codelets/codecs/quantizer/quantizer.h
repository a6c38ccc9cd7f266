/*
 * The block quantizer's definition and wire format. It codes v = input + residual, and leaves v
 * less its decoding as the new residual. A block has the bounds lo = c - r and hi = c + r:
 *
 *     1 bit, at zero    c = (a0 + a1) / 2   r = a1 - a0              level 1 if v >= 0
 *     1 bit, at mean    c = mean(v)         r = 2 mean(|v - c|)      level 1 if v >= (lo + hi) / 2
 *     with a range      c = 0               r = range * RMS(v)       floor((v - lo) / u), clamped
 *     without           c = 0               r = (2^bits - 1) u / 2   floor((v - lo) / u)
 *
 * a0 and a1 are the means of the negative values and of the others, or 0. The step u is
 * (hi - lo) / 2 at one bit and (hi - lo) / (2^bits - 1) above, and level q decodes to
 * lo + (q + 0.5) u. Without a range, u is max|v| / (2^(bits - 1) - 1), rounded up until its last
 * bits + 1 bits are zero, so that levels are exact multiples of u. At 32 bits, finite f32 values
 * pass unchanged. Sums have a fixed shape and nothing is fused, so all kernels give the same bits,
 * apart from those of a NaN.
 *
 * A block is its two bounds, in the tensor's type, and then its levels: value i occupies bits
 * [i * bits, (i + 1) * bits), counted from the low bit of the first byte. Zero bits pad it to a
 * multiple of the type's size. A block that is not finite has NaN bounds, and keeps its residual.
 * One whose sums could overflow is coded scaled by 2^-96 (f64: 2^-768), which swapped bounds
 * signal, and saturates; a tiny one is measured scaled up alike.
 */
#ifndef GW_CODELETS_CODECS_QUANTIZER_QUANTIZER_H
#define GW_CODELETS_CODECS_QUANTIZER_QUANTIZER_H

#include "base/array.h"

#include <gradweave/core.h>

typedef struct gw_quantizer {
    gw_dtype type; /* GW_F32 or GW_F64 */
    int bits;      /* a power of two, up to the type's width */
    size_t block;
    bool mean_threshold;
    double range; /* the bounds, in RMS of the block; 0 to cover its largest magnitude */
} gw_quantizer;

/* The size of one block of `count` values. */
GW_ANYWHERE size_t gw_block_bytes(const gw_quantizer *q, size_t count)
{
    const size_t size = q->type == GW_F32 ? 4 : 8;
    return (2 + gw_divide_up(count * (size_t)q->bits, 8 * size)) * size;
}

GW_ANYWHERE size_t gw_quantized_bytes(const gw_quantizer *q, size_t count)
{
    const size_t rest = count % q->block;
    return count / q->block * gw_block_bytes(q, q->block) + (rest ? gw_block_bytes(q, rest) : 0);
}

#endif
