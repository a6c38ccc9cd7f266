/* The loops of units.inc; a part of drive's vector.inc. */

INLINE void T(add_magnitudes)(size_t n, const real *x, real weight, real *sums)
{
    const size_t whole = n - n % LANES;

#pragma GCC unroll 4
    for (size_t i = 0; i < whole; i += LANES)
        T(store)(sums + i, T(load)(sums + i) + T(magnitude)(T(load)(x + i)) * weight);
    for (size_t i = whole; i < n; i++)
        sums[i] += fabs(x[i]) * weight;
}

/* spread_value() of a vector. */
INLINE vec T(spread_vector)(real row, const uint8_t *columns, bool divides, const real *x, size_t i)
{
    typedef float float_vec __attribute__((vector_size(sizeof(level_vec))));
    vec units = T(splat)(row);

    if (columns != NULL) {
        level_vec bytes = {0};
        UNROLLED
        for (size_t lane = 0; lane < LANES; lane++)
            bytes[lane] = columns[i + lane];
        units = row * (real)0x1p42 * __builtin_convertvector((float_vec)(bytes << 22), vec);
    }
    if (!divides)
        return units;
    return T(load)(x + i) / (vec)((mask)units | ((units == 0) & (mask)T(splat)(INFINITY)));
}

/* `n` is at least a vector's length. The last vector may overlap the one before it. */
INLINE void T(spread_vectors)(size_t n, real row, const uint8_t *columns, bool divides,
                              const real *x, real *out)
{
    const size_t whole = n - n % GROUP;

    for (size_t i = 0; i < whole; i += GROUP)
        EACH_VECTOR (k)
            T(store)(out + i + k * LANES,
                     T(spread_vector)(row, columns, divides, x, i + k * LANES));
    for (size_t i = whole; i < n; i += LANES) {
        const size_t at = GW_MIN(i, n - LANES);
        T(store)(out + at, T(spread_vector)(row, columns, divides, x, at));
    }
}

INLINE void T(spread_run)(size_t n, real row, const uint8_t *columns, bool divides, const real *x,
                          real *out)
{
    if (n < LANES)
        for (size_t i = 0; i < n; i++)
            out[i] = T(spread_value)(row, columns, divides, x, i);
    else if (columns != NULL)
        T(spread_vectors)(n, row, columns, divides, x, out);
    else
        T(spread_vectors)(n, row, NULL, divides, x, out);
}
