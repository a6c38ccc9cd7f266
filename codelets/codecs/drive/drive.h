/*
 * DRIVE's definition and wire format. With D random signs (draws.h), H the Walsh-Hadamard matrix of
 * +1 and -1, and the block x padded with zeros to a power of two:
 *
 *     encode   y = H D x    b = sign(y), with +1 for 0    s = sum(x^2) / sum(|y|)
 *     decode   x' = s D H b
 *
 * The error is at right angles to x, with about sqrt(pi / 2 - 1) of its norm. arithmetic.inc fixes
 * the order of the operations, and no inexact product is fused with a sum.
 *
 * A block is s, in the tensor's type, and b, with 1 for negative and low bit first, padded to a
 * multiple of the type's size. A last block of under GW_DRIVE_MIN_BLOCK values is those values. If
 * x is not finite, s is NaN. If its squares overflow or vanish, x is coded scaled by 2^-96 or 2^96
 * (in f64, the exponent is 768), the latter signalled by sending -s. Decodings saturate.
 */
#ifndef GW_CODELETS_CODECS_DRIVE_DRIVE_H
#define GW_CODELETS_CODECS_DRIVE_DRIVE_H

#include "base/array.h"

#include <gradweave/core.h>

enum {
    GW_DRIVE_MIN_BLOCK = 32,
    GW_DRIVE_MAX_BLOCK = 16384 /* the decoder transforms 16-bit integers */
};

typedef struct gw_drive {
    gw_dtype type; /* GW_F32 or GW_F64 */
    size_t block;

    /* The random signs follow from these. Codings whose errors must not add up need different keys:
     * those of two steps, of two senders, and of a sum and its terms. */
    uint64_t key;
    uint64_t first_block;
} gw_drive;

GW_ANYWHERE bool gw_drive_takes_block(size_t block)
{
    return block >= GW_DRIVE_MIN_BLOCK && block <= GW_DRIVE_MAX_BLOCK && (block & (block - 1)) == 0;
}

/* The length of the transform for a block of `count` values; zeros pad the block to it. */
GW_ANYWHERE size_t gw_drive_width(size_t count)
{
    size_t width = GW_DRIVE_MIN_BLOCK;
    while (width < count)
        width *= 2;
    return width;
}

GW_ANYWHERE size_t gw_drive_block_bytes(gw_dtype type, size_t count)
{
    const size_t size = type == GW_F32 ? 4 : 8;
    if (count < GW_DRIVE_MIN_BLOCK)
        return count * size;
    return size + GW_MAX(gw_drive_width(count) / 8, size);
}

/* Does not grow steadily with `count`: a raw last block can be larger than a coded one. */
GW_ANYWHERE size_t gw_drive_bytes(const gw_drive *d, size_t count)
{
    return count / d->block * gw_drive_block_bytes(d->type, d->block) +
           gw_drive_block_bytes(d->type, count % d->block);
}

#endif
