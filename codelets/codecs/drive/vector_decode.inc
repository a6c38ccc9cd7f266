/* The decoder of a block; a part of drive's vector.inc. */

/* Gives the levels, with the stages done that are within each GROUP. */
INLINE void T(get_planes)(int bits, size_t width, const uint8_t *planes, vec *x)
{
    const int levels = 1 << (bits - 1);

    for (size_t i = 0; i < width; i += GROUP) {
        level_vec groups[GW_DRIVE_MAX_BITS][GROUP_VECTORS];
        vec row[GROUP_VECTORS];

        UNROLLED
        for (int plane = 0; plane < bits; plane++)
            unpack_group(groups[plane], planes + ((size_t)plane * width + i) / 8, 1);
        EACH_VECTOR (k) {
            vec choices[1 << (GW_DRIVE_MAX_BITS - 1)];
            UNROLLED
            for (int j = 0; j < levels; j++)
                choices[j] = T(splat)((real)gw_drive_level(bits, j));
            UNROLLED
            for (int plane = bits - 1; plane > 0; plane--) {
                const int half = 1 << (plane - 1);
                UNROLLED
                for (int j = 0; j < half; j++)
                    choices[j] = T(select)(__builtin_convertvector(groups[plane][k], mask),
                                           choices[half + j], choices[j]);
            }
            const mask sign =
                __builtin_convertvector(groups[0][k], mask) & (mask)T(splat)((real)-0.0);
            row[k] = T(lane_stages)(T(lane_stages)((vec)((mask)choices[0] ^ sign), 1), 4);
        }
        T(butterflies)(row, GROUP_VECTORS);
        EACH_VECTOR (k)
            x[i / LANES + k] = row[k];
    }
}

/* Of GROUP signed integers of so many bits. */
INLINE void T(widen)(const void *integers, int bits, vec row[GROUP_VECTORS])
{
    level_vec group[GROUP_VECTORS];

    unpack_signed_group(group, integers, bits);
    EACH_VECTOR (k)
        row[k] = __builtin_convertvector(group[k], vec);
}

/*
 * A level of two bits is a weighted sum of two signs: its own, and that of the two bits' parity.
 * So its transform is the same sum of two transforms of signs.
 */
static void T(transform_two_planes)(size_t width, const uint8_t *planes, vec *x)
{
    const real low = (real)gw_drive_level(2, 0);
    const real high = (real)gw_drive_level(2, 1);
    uint8_t parities[width / 8];
    short_vec sums[2][width / SHORT_LANES];

    memcpy(parities, planes, sizeof parities);
    for (size_t i = 0; i < width / 8; i++)
        parities[i] ^= planes[width / 8 + i];
    hadamard_of_bits(width, planes, sums[0]);
    hadamard_of_bits(width, parities, sums[1]);
    for (size_t i = 0; i < width; i += GROUP) {
        vec rows[2][GROUP_VECTORS];

        T(widen)((const int16_t *)sums[0] + i, 16, rows[0]);
        T(widen)((const int16_t *)sums[1] + i, 16, rows[1]);
        EACH_VECTOR (k)
            x[i / LANES + k] = T(multiply_add)(rows[0][k], T(splat)((low + high) / 2),
                                               rows[1][k] * ((low - high) / 2));
    }
}

/* Leaves the transformed levels in `x`: as int16_t at one bit, where that is exact and faster. */
static void T(transform_planes)(int bits, size_t width, const uint8_t *planes, vec *x)
{
    if (bits == 1) {
        hadamard_of_bits(width, planes, (short_vec *)x);
    } else if (bits == 2) {
        T(transform_two_planes)(width, planes, x);
    } else {
        bits == 3 ? T(get_planes)(3, width, planes, x) : T(get_planes)(4, width, planes, x);
        T(stages)(x, width / LANES, GROUP_VECTORS);
    }
}

/*
 * Decodes the GROUP of values from `i`, which are the next row of `signs`. Adding zero turns -0
 * into the 0 that the negated integer would give, and changes no rounding.
 */
INLINE void T(get_row)(bool is_short, const vec *levels, size_t i, real scale, T(signs) * signs,
                       vec row[GROUP_VECTORS])
{
    if (is_short)
        T(widen)((const int16_t *)levels + i, 16, row);
    EACH_VECTOR (k)
        row[k] = T(multiply_add)(is_short ? row[k] : levels[i / LANES + k],
                                 T(flip_next)(signs, k, T(splat)(scale)), T(splat)(0));
}

/* GROUP divides `n`. */
INLINE void T(put_rows)(bool is_short, bool adds, size_t n, const vec *levels,
                        const uint32_t *words, real scale, const real *units, gw_sink sink)
{
    const T(divisor) by = T(divisor_of)(adds ? sink.divisor : 1);

    sink.stream &= (uintptr_t)sink.out % 16 == 0;
    for (size_t first = 0; first < n; first += GW_SIGN_TILE) {
        T(signs) signs = T(signs_of)(words, first);
        for (size_t i = first; i < GW_MIN(first + GW_SIGN_TILE, n); i += GROUP) {
            vec row[GROUP_VECTORS];

            T(get_row)(is_short, levels, i, scale, &signs, row);
            if (units != NULL)
                EACH_VECTOR (k)
                    row[k] = row[k] * T(load)(units + i + k * LANES) + 0;
            T(deliver_row)(&sink, adds, by, i, row);
        }
    }
}

/* The reference takes no units without their code, so they are applied here. */
static void T(decode_rare_block)(const gw_drive *d, size_t n, const uint8_t *code,
                                 const real *units, const gw_sink *sink)
{
    real z[n];

    T(reference)()->drive_decode(d, n, code, &(gw_sink){.out = z});
    for (size_t i = 0; i < n; i++)
        T(deliver)(sink, i, units != NULL ? T(drive_from_units)(z[i], units[i]) : z[i]);
}

static void T(drive_decode_block)(const gw_drive *d, size_t n, const uint8_t *code,
                                  const real *units, const gw_sink *sink)
{
    const real scale = T(wire_value)(code, 0);
    const size_t width = gw_drive_width(n);
    const size_t whole = n - n % GROUP;
    uint32_t words[GW_DRIVE_MAX_BLOCK / GW_SIGN_TILE * GROUP];
    vec levels[width / LANES];

    if (scale != 0 && !T(drive_is_plain)(scale, units != NULL)) {
        T(decode_rare_block)(d, n, code, units, sink);
        return;
    }
    T(draw_signs)(d, width, words);
    T(transform_planes)(d->bits, width, code + sizeof(real), levels);
    if (d->bits == 1 && sink->base != NULL)
        T(put_rows)(true, true, whole, levels, words, scale, units, *sink);
    else if (d->bits == 1)
        T(put_rows)(true, false, whole, levels, words, scale, units, *sink);
    else
        T(put_rows)(false, sink->base != NULL, whole, levels, words, scale, units, *sink);

    for (size_t i = whole; i < n; i++) {
        const int level =
            d->bits == 1 ? ((const int16_t *)levels)[i] : (int)levels[i / LANES][i % LANES];
        const bool negates = gw_drive_negates(words + i / GW_SIGN_TILE * GROUP, i);
        const real z = T(drive_value)(scale, negates ? -level : level);
        T(deliver)(sink, i, units != NULL ? T(drive_from_units)(z, units[i]) : z);
    }
}
