/*
 * The walk over the blocks of a code, with their units and feedback. All instruction sets share it.
 *
 * The includer defines the rotation of the block d->first_block. The stages of H go from stride 1
 * upward. Decoding transforms integers, which is exact, and then multiplies by the scale, and by
 * the units unless they are NULL.
 */
#include "codelets/codecs/draws.h"
#include "codelets/codecs/drive/scalar.inc"

static void T(drive_encode_block)(const gw_drive *d, size_t n, const real *in, uint8_t *code);
static void T(drive_decode_block)(const gw_drive *d, size_t n, const uint8_t *code,
                                  const real *units, gw_sink sink);

INLINE real T(fold_columns)(real columns[GROUP])
{
    UNROLLED
    for (size_t i = SUM_LANES; i < GROUP; i++)
        columns[i - SUM_LANES] += columns[i];
    return T(fold)(columns);
}

/* Every sum of `drive` runs down each of GROUP columns, which are then folded in halves. */
INLINE real T(sum_columns)(size_t n, const real *x, sum_term term)
{
    const size_t whole = n - n % GROUP;
    real columns[GROUP] = {0};

    for (size_t i = 0; i < whole; i += GROUP)
        for (size_t k = 0; k < GROUP; k++)
            columns[k] += T(term_of)(term, x[i + k], 0);
    for (size_t k = 0; k < n - whole; k++)
        columns[k] += T(term_of)(term, x[whole + k], 0);
    return T(fold_columns)(columns);
}

#include "codelets/codecs/drive/units.inc"

/* `v` is room for the block, and may be `z`. */
static void T(encode_with_feedback)(const gw_drive *d, size_t n, const real *z, real *v,
                                    int8_t *restrict errors, uint8_t *code)
{
    const real step = T(drive_error_step)(T(sum_columns)(n, z, TERM_SQUARE), n);
    real decoded[n];

    if (step == 0) {
        T(drive_encode_block)(d, n, z, code);
        return;
    }
    for (size_t i = 0; i < n; i++)
        v[i] = T(drive_with_error)(z[i], errors[i], step);
    T(drive_encode_block)(d, n, v, code);
    T(drive_decode_block)(d, n, code, NULL, (gw_sink){.out = decoded});
    for (size_t i = 0; i < n; i++)
        errors[i] = T(drive_error)(v[i], decoded[i], 1 / step);
}

static void T(drive_encode)(const gw_drive *d, size_t count, const void *in, int8_t *errors,
                            void *code)
{
    const gw_drive_parts parts = gw_drive_parts_of(d, count);
    const size_t stride = gw_drive_block_bytes(d, d->block);
    gw_drive block = {d->type, d->block, d->bits, d->key, d->first_block};
    real room[d->block] __attribute__((aligned(64)));

    if (d->rows.columns > 0)
        T(measure_units)(d, count, in, code);
    for (size_t first = 0, at = 0; first < count;
         first += d->block, at += stride, block.first_block++) {
        const size_t n = GW_MIN(d->block, count - first);
        const real *z = (const real *)in + first;
        uint8_t *to = (uint8_t *)code + at;

        if (n < GW_DRIVE_MIN_BLOCK) {
            memcpy(to, z, n * sizeof(real));
            break;
        }
        for (size_t i = 0; errors != NULL && i < n; i += 64)
            __builtin_prefetch(errors + first + i, 1);
        if (d->rows.columns > 0) {
            T(spread_units)(d, parts, code, first, n, room);
            for (size_t i = 0; i < n; i++)
                room[i] = T(drive_in_units)(z[i], room[i]);
            z = room;
        }
        if (errors != NULL)
            T(encode_with_feedback)(&block, n, z, room, errors + first, to);
        else
            T(drive_encode_block)(&block, n, z, to);
    }
}

static void T(drive_decode)(const gw_drive *d, size_t count, const void *code, const gw_sink *sink)
{
    const gw_drive_parts parts = gw_drive_parts_of(d, count);
    const size_t stride = gw_drive_block_bytes(d, d->block);
    gw_drive block = {d->type, d->block, d->bits, d->key, d->first_block};
    real units[d->block] __attribute__((aligned(64)));

    for (size_t first = 0, at = 0; first < count;
         first += d->block, at += stride, block.first_block++) {
        const size_t n = GW_MIN(d->block, count - first);
        const uint8_t *from = (const uint8_t *)code + at;
        const gw_sink to = T(sink_from)(sink, first);

        if (n < GW_DRIVE_MIN_BLOCK) {
            for (size_t i = 0; i < n; i++)
                T(deliver)(&to, i, T(wire_value)(from, i));
            break;
        }
        if (d->rows.columns > 0)
            T(spread_units)(d, parts, code, first, n, units);
        T(drive_decode_block)(&block, n, from, d->rows.columns > 0 ? units : NULL, to);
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
