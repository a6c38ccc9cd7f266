/*
 * The encoder; a part of vector.inc.
 *
 * Memory is read once and written once. A first pass over a block measures it; a second, served
 * by the cache, packs the levels and writes the residual.
 * `bits`, a single bit's `rule` and whether there is a residual are constants in each inlined copy.
 */

typedef struct {
    const real *in;
    real *residual;
    size_t n;
    bool feedback;
} T(source);

INLINE vec T(vector_at)(T(source) s, size_t i)
{
    return s.feedback ? T(load)(s.in + i) + T(load)(s.residual + i) : T(load)(s.in + i);
}

INLINE real T(value_at)(T(source) s, size_t i)
{
    return s.feedback ? s.in[i] + s.residual[i] : s.in[i];
}

/* Asks for a line about two blocks ahead. Each pass asks for half, so memory never rests. */
INLINE void T(prefetch)(T(source) s, size_t i)
{
    /* Integers, since this runs past the end of the last block. */
    const uintptr_t ahead = 8192 + i / 2 * sizeof(real);
    __builtin_prefetch((const void *)((uintptr_t)s.in + ahead), 0, 2);
    if (s.feedback)
        __builtin_prefetch((const void *)((uintptr_t)s.residual + ahead), 0, 2);
}

/* The same for a whole group, where one pass reads memory. */
INLINE void T(prefetch_group)(T(source) s, size_t i)
{
    UNROLLED
    for (size_t k = 0; k < 2 * GROUP; k += SUM_LANES)
        T(prefetch)(s, 2 * i + k);
}

INLINE real T(fold_vectors)(const vec sums[SUM_VECTORS])
{
    real lanes[SUM_LANES];
    memcpy(lanes, sums, sizeof lanes);
    return T(fold)(lanes);
}

INLINE real T(distance_from)(T(source) s, real mean)
{
    const size_t whole = s.n - s.n % GROUP;
    vec lanes[SUM_VECTORS] = {0};

    for (size_t i = 0; i < whole; i += SUM_LANES) {
        UNROLLED
        for (size_t k = 0; k < SUM_VECTORS; k++)
            lanes[k] += T(magnitude)(T(vector_at)(s, i + k * LANES) - mean);
    }
    real sum = T(fold_vectors)(lanes);
    for (size_t i = whole; i < s.n; i++)
        sum += fabs(T(value_at)(s, i) - mean);
    return sum;
}

/* Magnitudes are compared as integers, which puts NaN above all others. */
INLINE vec T(larger)(vec a, vec b)
{
    return T(select)((mask)a > (mask)b, a, b);
}

INLINE real T(peak_of)(T(source) s)
{
    const size_t whole = s.n - s.n % GROUP;
    vec peaks[SUM_VECTORS] = {0};
    real_mask largest = 0;
    real peak;

    for (size_t i = 0; i < whole; i += SUM_LANES) {
        T(prefetch)(s, i);
        UNROLLED
        for (size_t k = 0; k < SUM_VECTORS; k++)
            peaks[k] = T(larger)(peaks[k], T(magnitude)(T(vector_at)(s, i + k * LANES)));
    }
    UNROLLED
    for (size_t k = 1; k < SUM_VECTORS; k++)
        peaks[0] = T(larger)(peaks[0], peaks[k]);
    for (size_t lane = 0; lane < LANES; lane++)
        largest = GW_MAX(largest, ((mask)peaks[0])[lane]);
    memcpy(&peak, &largest, sizeof peak);
    for (size_t i = whole; i < s.n; i++)
        peak = T(combine)(GW_OP_MAX, peak, fabs(T(value_at)(s, i)));
    return peak;
}

INLINE T(sums) T(measure)(T(source) s, block_rule rule)
{
    const size_t whole = s.n - s.n % GROUP;
    vec first[SUM_VECTORS] = {0};
    vec second[SUM_VECTORS] = {0};
    mask below = {0};

    for (size_t i = 0; i < whole; i += SUM_LANES) {
        T(prefetch)(s, i);
        UNROLLED
        for (size_t k = 0; k < SUM_VECTORS; k++) {
            const vec v = T(vector_at)(s, i + k * LANES);
            if (rule == RULE_ZERO) {
                const mask negative = v < 0;
                first[k] += (vec)((mask)v & negative);
                second[k] += (vec)((mask)v & ~negative);
                below -= negative;
            } else {
                first[k] += rule == RULE_RMS ? v * v : v;
            }
        }
    }

    T(sums) sums = {.first = T(fold_vectors)(first)};
    if (rule == RULE_ZERO) {
        real_mask count = 0;
        for (size_t lane = 0; lane < LANES; lane++)
            count += below[lane];
        sums.below = (size_t)count;
        sums.second = T(fold_vectors)(second);
    }
    for (size_t i = whole; i < s.n; i++) {
        const real v = T(value_at)(s, i);
        if (rule == RULE_ZERO) {
            sums.first += v < 0 ? v : 0;
            sums.second += v < 0 ? 0 : v;
            sums.below += v < 0;
        } else {
            sums.first += rule == RULE_RMS ? v * v : v;
        }
    }
    if (rule == RULE_MEAN)
        sums.second = T(distance_from)(s, sums.first / (real)s.n);
    return sums;
}

INLINE void T(put_levels)(T(source) s, int bits, T(grid) grid, uint8_t *levels, size_t bytes)
{
    const size_t whole = s.n - s.n % GROUP;
    const size_t whole_bytes = whole / 8 * (size_t)bits;
    const vec low = T(splat)(T(value_of)(&grid, 0));
    const vec high = T(splat)(T(value_of)(&grid, 1));

    for (size_t i = 0; i < whole; i += GROUP) {
        level_vec group[GROUP_VECTORS];
        for (size_t k = 0; k < GROUP; k += SUM_LANES)
            T(prefetch)(s, s.n + i + k);
        UNROLLED
        for (size_t k = 0; k < GROUP_VECTORS; k++) {
            const vec v = T(vector_at)(s, i + k * LANES);
            vec decoded;
            if (bits == 1) {
                const mask above = v >= grid.threshold;
                group[k] = __builtin_convertvector(above, level_vec);
                decoded = T(select)(above, high, low);
            } else {
                vec x = T(select)(v >= grid.hi, T(splat)(grid.top), (v - grid.lo) * grid.factor);
                x = (vec)((mask)x & (v > grid.lo));
                group[k] = __builtin_convertvector(x, level_vec);
                decoded =
                    (__builtin_convertvector(group[k], vec) + (real)0.5) * grid.step + grid.lo;
            }
            if (s.feedback)
                T(store)(s.residual + i + k * LANES, v - decoded);
        }
        pack_group(levels + i / 8 * (size_t)bits, group, bits);
    }

    if (bytes > whole_bytes)
        memset(levels + whole_bytes, 0, bytes - whole_bytes);
    for (size_t i = whole; i < s.n; i++) {
        const real v = T(value_at)(s, i);
        const uint32_t level = T(level_of)(&grid, bits, v);
        gw_put_level(levels, bits, i, level);
        if (s.feedback)
            s.residual[i] = v - T(value_of)(&grid, level);
    }
}

/* Zero blocks look like tiny ones, but are too common to leave to the reference kernel. */
static bool T(all_zero)(T(source) s)
{
    const size_t whole = s.n - s.n % LANES;
    mask seen = {0};
    bool zero = true;

    for (size_t i = 0; i < whole; i += LANES)
        seen |= T(vector_at)(s, i) != 0;
    for (size_t lane = 0; lane < LANES; lane++)
        zero &= seen[lane] == 0;
    for (size_t i = whole; i < s.n; i++)
        zero &= T(value_at)(s, i) == 0;
    return zero;
}

INLINE void T(quantize_blocks)(const gw_quantizer *q, int bits, block_rule rule, T(source) all,
                               uint8_t *code)
{
    const size_t stride = gw_block_bytes(q, q->block);

    for (size_t first = 0; first < all.n; first += q->block, code += stride) {
        const T(source) s = {all.in + first, all.feedback ? all.residual + first : NULL,
                             GW_MIN(q->block, all.n - first), all.feedback};
        const T(sums) sums = rule == RULE_PEAK ? (T(sums)){T(peak_of)(s)}
                                               : T(measure)(s, bits > 1 ? RULE_RMS : rule);

        if (T(is_ordinary)(rule, sums) || T(all_zero)(s)) {
            const T(bounds) bounds = T(bounds_of)(q, rule, sums, s.n);
            const size_t bytes = (s.n == q->block ? stride : gw_block_bytes(q, s.n)) - HEADER_BYTES;
            memcpy(code, &bounds, HEADER_BYTES);
            T(put_levels)(s, bits, T(grid_of)(q, bits, bounds), code + HEADER_BYTES, bytes);
        } else {
            T(reference)()->quantize(q, s.n, s.in, s.residual, code);
        }
    }
}

INLINE void T(quantize_from)(const gw_quantizer *q, T(source) all, uint8_t *code)
{
    const block_rule rule = rule_of(q);

    if (rule == RULE_ZERO)
        T(quantize_blocks)(q, 1, RULE_ZERO, all, code);
    else if (rule == RULE_MEAN)
        T(quantize_blocks)(q, 1, RULE_MEAN, all, code);
    else if (q->bits == 2)
        T(quantize_blocks)(q, 2, rule, all, code);
    else if (q->bits == 4)
        T(quantize_blocks)(q, 4, rule, all, code);
    else if (q->bits == 8)
        T(quantize_blocks)(q, 8, rule, all, code);
    else if (q->bits == 16)
        T(quantize_blocks)(q, 16, rule, all, code);
    else
        T(reference)()->quantize(q, all.n, all.in, all.residual, code);
}

static void T(quantize)(const gw_quantizer *q, size_t count, const void *in, void *residual,
                        void *code)
{
    if (residual != NULL)
        T(quantize_from)(q, (T(source)){in, residual, count, true}, code);
    else
        T(quantize_from)(q, (T(source)){in, NULL, count, false}, code);
}
