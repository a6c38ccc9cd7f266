/*
 * The block quantizer's parameters and wire format.
 *
 * A block is its two bounds, in the tensor's type, and then its levels: value i occupies bits
 * [i * bits, (i + 1) * bits), counted from the low bit of the first byte. Zero bits pad it to a
 * multiple of the type's size. doc/quantizer.md has the arithmetic.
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
