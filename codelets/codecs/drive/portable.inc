/*
 * The reference DRIVE block; a part of portable.inc. It serves the vector kernels for rare blocks:
 *  - one with NaN or infinity has a NaN scale;
 *  - a huge one is coded scaled by DOWN, and a tiny one by UP.
 */
#include "codelets/codecs/drive/blocks.inc"

static real T(sum_columns)(size_t n, const real *x, sum_term term)
{
    const size_t whole = n - n % GROUP;
    real columns[GROUP] = {0};

    for (size_t i = 0; i < whole; i += GROUP)
        for (size_t k = 0; k < GROUP; k++)
            columns[k] += T(term_of)(term, x[i + k], 0);
    for (size_t k = 0; k < n - whole; k++)
        columns[k] += T(term_of)(term, x[whole + k], 0);
    for (size_t k = SUM_LANES; k < GROUP; k++)
        columns[k - SUM_LANES] += columns[k];
    return T(fold)(columns);
}

static void T(add_magnitudes)(size_t n, const real *x, real weight, real *sums)
{
    for (size_t i = 0; i < n; i++)
        sums[i] += fabs(x[i]) * weight;
}

static void T(spread_run)(size_t n, real row, const uint8_t *columns, bool divides, const real *x,
                          real *out)
{
    for (size_t i = 0; i < n; i++)
        out[i] = T(spread_value)(row, columns, divides, x, i);
}

static void T(flip_signs)(const gw_drive *d, size_t width, real *x)
{
    uint32_t words[GROUP];

    for (size_t i = 0; i < width; i++) {
        if (i % GW_SIGN_TILE == 0)
            gw_drive_signs(d, i / GW_SIGN_TILE, words);
        if (gw_drive_negates(words, i))
            x[i] = -x[i];
    }
}

static void T(hadamard)(size_t width, real *x)
{
    for (size_t stride = 1; stride < width; stride *= 2) {
        for (size_t first = 0; first < width; first += 2 * stride) {
            for (size_t i = first; i < first + stride; i++) {
                const real a = x[i];
                const real b = x[i + stride];
                x[i] = a + b;
                x[i + stride] = a - b;
            }
        }
    }
}

/* Codes the rotated block, and leaves in it the products of its magnitudes and their levels. */
static void T(put_planes)(int bits, size_t width, real *y, real root, uint8_t *planes)
{
    for (size_t i = 0; i < width; i++) {
        int index = 0;
        for (int next = 1; next < 1 << (bits - 1); next++)
            index += fabs(y[i]) > T(drive_threshold)(bits, next, root);

        gw_put_level(planes, 1, i, y[i] < 0);
        for (int plane = 1; plane < bits; plane++)
            gw_put_level(planes, 1, (size_t)plane * width + i, index >> (plane - 1) & 1);
        y[i] = fabs(y[i]) * (real)gw_drive_level(bits, index);
    }
}

static int T(level_at)(int bits, size_t width, const uint8_t *planes, size_t i)
{
    int index = 0;
    for (int plane = 1; plane < bits; plane++)
        index |= (int)gw_get_level(planes, 1, (size_t)plane * width + i) << (plane - 1);
    return gw_get_level(planes, 1, i) ? -gw_drive_level(bits, index) : gw_drive_level(bits, index);
}

static void T(rotate_and_code)(const gw_drive *d, size_t n, const real *in, uint8_t *code)
{
    const size_t width = gw_drive_width(n);
    real x[width];

    memset(code, 0, gw_drive_block_bytes(d, n));
    if (!T(all_finite)(n, in)) {
        memcpy(code, &(real){NAN}, sizeof(real));
        return;
    }
    for (size_t i = 0; i < width; i++)
        x[i] = i < n ? in[i] : 0;

    real squares = T(sum_columns)(width, x, TERM_SQUARE);
    real factor = 1;
    if (!T(drive_is_ordinary)(squares)) {
        factor = squares < 1 ? UP : DOWN;
        for (size_t i = 0; i < width; i++)
            x[i] *= factor;
        squares = T(sum_columns)(width, x, TERM_SQUARE);
    }
    if (squares == 0)
        return;

    T(flip_signs)(d, width, x);
    T(hadamard)(width, x);
    T(put_planes)(d->bits, width, x, sqrt(squares), code + sizeof(real));

    const real scale = T(drive_scale)(squares, T(sum_columns)(width, x, TERM_VALUE), factor);
    memcpy(code, &scale, sizeof scale);
}

static void T(drive_decode_block)(const gw_drive *d, size_t n, const uint8_t *code,
                                  const real *units, const gw_sink *sink)
{
    const size_t width = gw_drive_width(n);
    const real scale = T(wire_value)(code, 0);
    real x[width];

    for (size_t i = 0; i < width; i++)
        x[i] = (real)T(level_at)(d->bits, width, code + sizeof(real), i);
    T(hadamard)(width, x);
    T(flip_signs)(d, width, x);
    for (size_t i = 0; i < GW_MIN(n, width); i++) {
        const real z = T(drive_value)(scale, (int)x[i]);
        T(deliver)(sink, i, units != NULL ? T(drive_from_units)(z, units[i]) : z);
    }
}

static void T(drive_encode_block)(const gw_drive *d, size_t n, const real *z, int8_t *errors,
                                  uintptr_t ahead, uint8_t *code)
{
    const real step =
        errors != NULL ? T(drive_error_step)(T(sum_columns)(n, z, TERM_SQUARE), n) : 0;
    real v[n];
    real decoded[n];

    (void)ahead;
    if (step == 0) {
        T(rotate_and_code)(d, n, z, code);
        return;
    }
    for (size_t i = 0; i < n; i++)
        v[i] = T(drive_with_error)(z[i], errors[i], step);
    T(rotate_and_code)(d, n, v, code);
    T(drive_decode_block)(d, n, code, NULL, &(gw_sink){.out = decoded});
    for (size_t i = 0; i < n; i++)
        errors[i] = T(drive_error)(v[i], decoded[i], 1 / step);
}
