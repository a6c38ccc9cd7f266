/*
 * The arithmetic of a DRIVE block, and the walk over a code, which every instruction set shares.
 *
 * With x the block under its random signs and y = H x, unnormalised, the scale is
 * sum(x^2) / sum(|y|). The stages of H go from stride 1 upward. A sum runs down each of GROUP
 * columns, which are then folded in halves. Decoding transforms the bits as the integers +1 and -1,
 * which is exact in any order, and rounds once, in the product with the scale.
 *
 * The includer defines drive_encode_block() and drive_decode_block(), for the block d->first_block.
 */
#include "codelets/codecs/draws.h"
#include "codelets/codecs/drive/scalar.inc"

static void T(drive_encode_block)(const gw_drive *d, size_t n, const real *in, uint8_t *code);
static void T(drive_decode_block)(const gw_drive *d, size_t n, const uint8_t *code, gw_sink sink);

INLINE real T(fold_columns)(real columns[GROUP])
{
    UNROLLED
    for (size_t i = SUM_LANES; i < GROUP; i++)
        columns[i - SUM_LANES] += columns[i];
    return T(fold)(columns);
}

static void T(drive_encode)(const gw_drive *d, size_t count, const void *in, void *code)
{
    const size_t stride = gw_drive_block_bytes(d->type, d->block);
    gw_drive rest = *d;

    for (size_t first = 0, at = 0; first < count; first += d->block, at += stride) {
        const size_t n = GW_MIN(d->block, count - first);
        if (n < GW_DRIVE_MIN_BLOCK)
            memcpy((uint8_t *)code + at, (const real *)in + first, n * sizeof(real));
        else
            T(drive_encode_block)(&rest, n, (const real *)in + first, (uint8_t *)code + at);
        rest.first_block++;
    }
}

static void T(drive_decode)(const gw_drive *d, size_t count, const void *code, const gw_sink *sink)
{
    const size_t stride = gw_drive_block_bytes(d->type, d->block);
    gw_drive rest = *d;

    for (size_t first = 0, at = 0; first < count; first += d->block, at += stride) {
        const size_t n = GW_MIN(d->block, count - first);
        const uint8_t *block = (const uint8_t *)code + at;
        const gw_sink to = T(sink_from)(sink, first);

        if (n >= GW_DRIVE_MIN_BLOCK)
            T(drive_decode_block)(&rest, n, block, to);
        else
            for (size_t i = 0; i < n; i++)
                T(deliver)(&to, i, T(wire_value)(block, i));
        rest.first_block++;
    }
    if (sink->stream)
        end_stream();
}

static bool T(drive_is_finite)(const gw_drive *d, size_t count, const void *code)
{
    const size_t stride = gw_drive_block_bytes(d->type, d->block);
    bool finite = true;

    for (size_t first = 0, at = 0; first < count; first += d->block, at += stride) {
        const size_t values = count - first < GW_DRIVE_MIN_BLOCK ? count - first : 1;
        for (size_t i = 0; i < values; i++)
            finite &= isfinite(T(wire_value)((const uint8_t *)code + at, i)) != 0;
    }
    return finite;
}
