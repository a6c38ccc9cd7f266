/*
 * The walk over the blocks of a code. All instruction sets share it.
 *
 * The includer defines the coding of the block d->first_block. The stages of H go from stride 1
 * upward. Decoding transforms integers, which is exact, and then multiplies by the scale, and by
 * the units unless they are NULL.
 */
#include "codelets/codecs/draws.h"
#include "codelets/codecs/drive/scalar.inc"

/* `errors` may be NULL. A block's worth of memory at `ahead` will be read soon. */
static void T(drive_encode_block)(const gw_drive *d, size_t n, const real *z, int8_t *errors,
                                  uintptr_t ahead, uint8_t *code);
static void T(drive_decode_block)(const gw_drive *d, size_t n, const uint8_t *code,
                                  const real *units, const gw_sink *sink);

/* Every sum of `drive` runs down each of GROUP columns, which are then folded in halves. */
static real T(sum_columns)(size_t n, const real *x, sum_term term);

#include "codelets/codecs/drive/units.inc"

INLINE gw_drive T(block_at)(const gw_drive *d, size_t index)
{
    return (gw_drive){d->type, d->block, d->bits, d->key, d->first_block + index};
}

static void T(drive_encode)(const gw_drive *d, size_t count, const void *in, int8_t *errors,
                            void *code)
{
    const gw_drive_parts parts = gw_drive_parts_of(d, count);
    const size_t stride = gw_drive_block_bytes(d, d->block);
    const bool has_units = d->rows.columns > 0;
    size_t measured = 0; /* values */
    size_t lead = 2048;  /* in values, of the prefetches: they fetch what is measured next */
    real room[d->block] __attribute__((aligned(64)));

    memset((uint8_t *)code + parts.row_units, 0, parts.end - parts.row_units);
    if (has_units)
        lead += d->rows.columns * (parts.panels > 0 ? GW_DRIVE_PANEL : 1);
    for (size_t index = 0, first = 0; first < count; index++, first += d->block) {
        const gw_drive block = T(block_at)(d, index);
        const size_t n = GW_MIN(d->block, count - first);
        const real *x = (const real *)in + first;
        uint8_t *to = (uint8_t *)code + index * stride;

        while (has_units && measured < first + n)
            measured = T(measure_from)(d, parts, count, in, measured, code);
        if (n < GW_DRIVE_MIN_BLOCK) {
            memcpy(to, x, n * sizeof(real));
            break;
        }
        if (has_units)
            T(spread_units)(d, parts, code, first, n, true, x, room);
        T(drive_encode_block)(&block, n, has_units ? room : x,
                              errors != NULL ? errors + first : NULL,
                              (uintptr_t)x + lead * sizeof(real), to);
    }
}

/* Decodes block `index`, of `n` values, into the start of `sink`. */
static void T(decode_at)(const gw_drive *d, gw_drive_parts parts, const uint8_t *code, size_t index,
                         size_t n, const gw_sink *sink)
{
    const gw_drive block = T(block_at)(d, index);
    const uint8_t *from = code + index * gw_drive_block_bytes(d, d->block);

    if (n < GW_DRIVE_MIN_BLOCK) {
        for (size_t i = 0; i < n; i++)
            T(deliver)(sink, i, T(wire_value)(from, i));
    } else if (d->rows.columns > 0) {
        real units[n] __attribute__((aligned(64)));
        T(spread_units)(d, parts, code, index * d->block, n, false, NULL, units);
        T(drive_decode_block)(&block, n, from, units, sink);
    } else {
        T(drive_decode_block)(&block, n, from, NULL, sink);
    }
}

static void T(drive_decode)(const gw_drive *d, size_t count, const void *code, const gw_sink *sink)
{
    const gw_drive_parts parts = gw_drive_parts_of(d, count);

    for (size_t index = 0, first = 0; first < count; index++, first += d->block) {
        const gw_sink to = T(sink_from)(sink, first);
        T(decode_at)(d, parts, code, index, GW_MIN(d->block, count - first), &to);
    }
    if (sink->stream)
        end_stream();
}

static void T(drive_decode_pair)(const gw_drive d[2], size_t count, const void *const codes[2],
                                 const gw_sink *sink)
{
    const gw_drive_parts parts = gw_drive_parts_of(d, count);
    real base[d->block] __attribute__((aligned(64)));

    for (size_t index = 0, first = 0; first < count; index++, first += d->block) {
        const size_t n = GW_MIN(d->block, count - first);
        const gw_sink to = {(real *)sink->out + first, base, sink->divisor, sink->stream};

        T(decode_at)(&d[0], parts, codes[0], index, n, &(gw_sink){.out = base});
        T(decode_at)(&d[1], parts, codes[1], index, n, &to);
    }
    if (sink->stream)
        end_stream();
}

static bool T(drive_is_finite)(const gw_drive *d, size_t count, const void *code)
{
    const size_t stride = gw_drive_block_bytes(d, d->block);
    bool finite = true;

    for (size_t first = 0, at = 0; first < count; first += d->block, at += stride) {
        const size_t values = count - first < GW_DRIVE_MIN_BLOCK ? count - first : 1;
        for (size_t i = 0; i < values; i++)
            finite &= isfinite(T(wire_value)((const uint8_t *)code + at, i)) != 0;
    }
    return finite;
}
