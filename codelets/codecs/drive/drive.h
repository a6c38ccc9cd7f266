/*
 * The definition and wire format of `drive`. The .inc files fix the order of the operations, and no
 * inexact product is fused with a sum.
 *
 * Rotation, after DRIVE and EDEN. With D random signs (draws.h), H the Walsh-Hadamard matrix of +1
 * and -1, and the block v padded with zeros to a power of two:
 *
 *     encode   y = H D v    q = the levels nearest to y / RMS(y)    s = sum(v^2) / sum(q y)
 *     decode   v' = s D H q
 *
 * The error is at right angles to v, and zero on average. Its square is 0.571, 0.133, 0.036 or
 * 0.0096 of v's, at 1 to 4 bits.
 *
 * Units. That error is spread evenly over a block, but Adam divides each gradient by its own size.
 * So in a tensor with rows, a value x is coded as z = x / (r c). r is the mean magnitude of its
 * row, and c that of its column once the rows are divided by r. Where either is 0, x' is exactly 0.
 *
 * Partial feedback. v = z + 0.4 e, where e is the last step's v - v'. The result stays unbiased,
 * and its noise over many steps has 0.4 of the energy. A larger share would cancel more, but add to
 * the noise of each step, which shortens Adam's steps. e is kept as a byte, in 32nds of the RMS of
 * the block's z. So it has no unit, follows no loss scale, and is never sent by itself.
 *
 * A code is the blocks, each row's r, and each panel's c, padded to a multiple of the type's size.
 * A block is s, in the tensor's type, and then `bits` planes of a bit a value, low bit first: the
 * signs, with 1 for negative, and the levels' indices. It is padded likewise. A last block of under
 * GW_DRIVE_MIN_BLOCK values is its x. If x is not finite, s is NaN. If its squares overflow or
 * vanish, v is coded scaled by 2^-96 or 2^96 (in f64, the exponent is 768), the latter signalled by
 * sending -s. Decodings saturate.
 */
#ifndef GW_CODELETS_CODECS_DRIVE_DRIVE_H
#define GW_CODELETS_CODECS_DRIVE_DRIVE_H

#include "codelets/codecs/rows.h"

#include <gradweave/core.h>

enum {
    GW_DRIVE_MIN_BLOCK = 32,
    GW_DRIVE_MAX_BLOCK = 16384, /* the decoder of one bit transforms 16-bit integers */
    GW_DRIVE_MAX_BITS = 4,
    GW_DRIVE_LEVEL_UNIT = 256,
    /* A panel is the rows that share their columns' units. The last takes the odd rows too. */
    GW_DRIVE_PANEL = 128
};

typedef struct gw_drive {
    gw_dtype type; /* GW_F32 or GW_F64 */
    size_t block;
    int bits;

    /* The random signs follow from these. Codings whose errors must not add up need different keys:
     * those of two steps, of two senders, and of a sum and its terms. */
    uint64_t key;
    uint64_t first_block;

    gw_row_layout rows;
} gw_drive;

GW_ANYWHERE bool gw_drive_takes_block(size_t block)
{
    return block >= GW_DRIVE_MIN_BLOCK && block <= GW_DRIVE_MAX_BLOCK && (block & (block - 1)) == 0;
}

/*
 * Lloyd and Max's levels for a normal value, in GW_DRIVE_LEVEL_UNITs of its RMS; at one bit any
 * will do. As integers this small, f32 transforms them exactly, and so in any order.
 */
GW_ANYWHERE int gw_drive_level(int bits, int index)
{
    static const int levels[] = {1,  116, 387, 63,  194, 344, 551, 33,
                                 99, 168, 241, 322, 414, 530, 700};
    return levels[(1 << (bits - 1)) - 1 + index];
}

/* The length of the transform for a block of `count` values; zeros pad the block to it. */
GW_ANYWHERE size_t gw_drive_width(size_t count)
{
    size_t width = GW_DRIVE_MIN_BLOCK;
    while (width < count)
        width *= 2;
    return width;
}

GW_ANYWHERE size_t gw_drive_block_bytes(const gw_drive *d, size_t count)
{
    const size_t size = d->type == GW_F32 ? 4 : 8;
    if (count < GW_DRIVE_MIN_BLOCK)
        return count * size;
    return size + gw_round_up(gw_drive_width(count) / 8 * (size_t)d->bits, size);
}

/* Where the parts of a code start, in bytes. */
typedef struct gw_drive_parts {
    size_t row_units, column_units, end;
    size_t panels;
} gw_drive_parts;

GW_ANYWHERE gw_drive_parts gw_drive_parts_of(const gw_drive *d, size_t count)
{
    const size_t rows = gw_rows_touched(d->rows, count);
    gw_drive_parts p;

    /* Columns get units where those cost a tenth of a bit a value, or few bytes. */
    const bool affords = rows >= 76 || (rows >= 32 && d->rows.columns <= 256);
    p.panels = affords ? GW_MAX(rows / GW_DRIVE_PANEL, 1) : 0;
    p.row_units = count / d->block * gw_drive_block_bytes(d, d->block) +
                  gw_drive_block_bytes(d, count % d->block);
    p.column_units = p.row_units + rows;
    p.end = gw_round_up(p.column_units + p.panels * d->rows.columns, d->type == GW_F32 ? 4 : 8);
    return p;
}

/* Does not grow steadily with `count`: a raw last block can be larger than a coded one. */
GW_ANYWHERE size_t gw_drive_bytes(const gw_drive *d, size_t count)
{
    return gw_drive_parts_of(d, count).end;
}

/* The row after a panel's last. */
GW_ANYWHERE size_t gw_drive_panel_end(gw_drive_parts parts, size_t panel)
{
    return panel + 1 < parts.panels ? (panel + 1) * GW_DRIVE_PANEL
                                    : parts.column_units - parts.row_units;
}

/* Where the units of a row's columns start. The code must have a panel. */
GW_ANYWHERE size_t gw_drive_columns_at(const gw_drive *d, gw_drive_parts parts, size_t row)
{
    return parts.column_units + GW_MIN(row / GW_DRIVE_PANEL, parts.panels - 1) * d->rows.columns;
}

#endif
