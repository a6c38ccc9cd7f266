/*
 * A DRIVE block in vectors; a part of vector.inc.
 *
 * The block stays in the first-level cache between a pass that reads memory and one that writes it.
 * Those two also do the signs, the sums and some stages; the passes between do up to three stages
 * each, in registers.
 */
#include "codelets/codecs/drive/arithmetic.inc"
#include "codelets/codecs/drive/vector_bits.inc"

/* The vectors that the first pass has in flight. Only AVX-512 has registers for more than a row. */
#define LONGEST_SPAN (VECTOR_BYTES == 64 ? 8 : GROUP_VECTORS)

#define STAGE_VECTOR vec
#define STAGE(name) T(name)
#include "codelets/codecs/drive/vector_stages.inc"

INLINE vec T(permute)(vec v, mask from)
{
#ifdef __clang__
    vec moved;
    UNROLLED
    for (size_t lane = 0; lane < LANES; lane++)
        moved[lane] = v[from[lane]];
    return moved;
#else
    return __builtin_shuffle(v, from);
#endif
}

/* The stage of a stride within one vector. A product with 1 or -1 is exact, so it may be fused. */
INLINE vec T(lane_stage)(vec v, size_t stride)
{
    mask partners = {0};
    vec signs = {0};

    if (stride >= LANES)
        return v;
    UNROLLED
    for (size_t lane = 0; lane < LANES; lane++) {
        partners[lane] = (real_mask)(lane ^ stride);
        signs[lane] = lane & stride ? -1 : 1;
    }
#ifdef HAS_MULTIPLY_ADD
    return T(multiply_add)(v, signs, T(permute)(v, partners));
#else
    return T(permute)(v, partners) + (vec)((mask)v ^ ((mask)signs & (mask)T(splat)((real)-0.0)));
#endif
}

/* Not a loop, in which GCC would work out the shuffles at run time. */
INLINE vec T(lane_stages)(vec v)
{
    return T(lane_stage)(T(lane_stage)(T(lane_stage)(T(lane_stage)(v, 1), 2), 4), 8);
}

/* The sign words of a tile, with the bit of the next row in the place of a value's sign. */
typedef struct {
    bits_vec words[GROUP_VECTORS];
} T(signs);

INLINE T(signs) T(signs_of)(const gw_drive *d, size_t tile)
{
    uint32_t words[GROUP];
    T(signs) signs;

    gw_drive_signs(d, tile, words);
    for (size_t k = 0; k < GROUP_VECTORS; k++) {
        level_vec narrow;
        memcpy(&narrow, words + k * LANES, sizeof narrow);
        signs.words[k] = __builtin_convertvector(narrow, bits_vec) << (8 * sizeof(real) - 32);
    }
    return signs;
}

/* The signs of vector `k` of the next row, as -0 and 0. */
INLINE mask T(next_signs)(T(signs) * signs, size_t k)
{
    const mask row = (mask)signs->words[k] & (mask)T(splat)((real)-0.0);
    signs->words[k] += signs->words[k];
    return row;
}

INLINE real T(fold_column_vectors)(const vec sums[GROUP_VECTORS])
{
    real columns[GROUP];
    memcpy(columns, sums, sizeof columns);
    return T(fold_columns)(columns);
}

/* Flips the signs and does the stages within each `span` vectors. Returns the sum of the squares.
 */
INLINE real T(rotate_spans)(const gw_drive *d, size_t width, size_t span, const real *in, vec *x)
{
    vec squares[GROUP_VECTORS] = {0};

    for (size_t first = 0; first < width; first += GW_SIGN_TILE) {
        T(signs) signs = T(signs_of)(d, first / GW_SIGN_TILE);
        for (size_t i = first; i < GW_MIN(first + GW_SIGN_TILE, width); i += span * LANES) {
            vec rows[LONGEST_SPAN];
            UNROLLED
            for (size_t k = 0; k < span; k++) {
                const size_t column = k % GROUP_VECTORS;
                const vec v = T(load)(in + i + k * LANES);
                if (column == 0)
                    T(prefetch_group)((T(source)){.in = in}, i + k * LANES);
                squares[column] += v * v;
                rows[k] = T(lane_stages)((vec)((mask)v ^ T(next_signs)(&signs, column)));
            }
            T(butterflies)(rows, span);
            UNROLLED
            for (size_t k = 0; k < span; k++)
                x[i / LANES + k] = rows[k];
        }
    }
    return T(fold_column_vectors)(squares);
}

/* Returns the sum of the magnitudes. */
INLINE real T(put_signs)(size_t width, const vec *y, uint8_t *bits)
{
    vec sums[GROUP_VECTORS] = {0};

    for (size_t i = 0; i < width; i += GROUP) {
        level_vec group[GROUP_VECTORS];
        UNROLLED
        for (size_t k = 0; k < GROUP_VECTORS; k++) {
            const vec v = y[i / LANES + k];
            sums[k] += T(magnitude)(v);
            group[k] = __builtin_convertvector(v < 0, level_vec);
        }
        pack_group(bits + i / 8, group, 1);
    }
    return T(fold_column_vectors)(sums);
}

static void T(drive_encode_block)(const gw_drive *d, size_t n, const real *in, uint8_t *code)
{
    const size_t width = gw_drive_width(n);
    vec x[width / LANES];

    if (n < width) {
        memcpy(x, in, n * sizeof(real));
        memset((real *)x + n, 0, (width - n) * sizeof(real));
    }
    const real *padded = n < width ? (real *)x : in;
    const bool is_narrow = width < LONGEST_SPAN * LANES;
    const real squares = is_narrow ? T(rotate_spans)(d, width, GROUP_VECTORS, padded, x)
                                   : T(rotate_spans)(d, width, LONGEST_SPAN, padded, x);

    if (T(drive_is_ordinary)(squares)) {
        T(stages)(x, width / LANES, is_narrow ? GROUP_VECTORS : LONGEST_SPAN);
        T(put_wire_value)(code, 1, 0); /* the padding of the narrowest block */
        T(put_wire_value)(code, 0, squares / T(put_signs)(width, x, code + sizeof(real)));
    } else if (T(all_zero)((T(source)){.in = in, .n = n})) {
        memset(code, 0, gw_drive_block_bytes(REAL_TYPE, n));
    } else {
        T(reference)()->drive_encode(d, n, in, code);
    }
}

INLINE vec T(widen)(const int16_t *levels)
{
    level_vec wide = {0};
    UNROLLED
    for (size_t lane = 0; lane < LANES; lane++)
        wide[lane] = levels[lane];
    return __builtin_convertvector(wide, vec);
}

/* GROUP divides `n`. Adding zero turns -0 into the 0 that the negated integer would give. */
INLINE void T(put_rows)(const gw_drive *d, size_t n, const int16_t *levels, real scale,
                        sink_mode mode, gw_sink sink)
{
    const T(divisor) by = T(divisor_of)(mode == SINK_ADD ? sink.divisor : 1);

    for (size_t first = 0; first < n; first += GW_SIGN_TILE) {
        T(signs) signs = T(signs_of)(d, first / GW_SIGN_TILE);
        for (size_t i = first; i < GW_MIN(first + GW_SIGN_TILE, n); i += GROUP) {
            if (mode == SINK_ADD)
                T(prefetch_group)((T(source)){.in = sink.base}, i);
            UNROLLED
            for (size_t k = 0; k < GROUP_VECTORS; k++) {
                const size_t at = i + k * LANES;
                const vec by_sign = (vec)((mask)T(splat)(scale) ^ T(next_signs)(&signs, k));
                T(deliver_vector)(&sink, mode, by, at, T(widen)(levels + at) * by_sign + 0);
            }
        }
    }
}

static void T(drive_decode_block)(const gw_drive *d, size_t n, const uint8_t *code, gw_sink sink)
{
    const real scale = T(wire_value)(code, 0);
    const size_t width = gw_drive_width(n);
    short_vec transformed[width / SHORT_LANES];
    const int16_t *levels = (const int16_t *)transformed;

    if (scale != 0 && !T(drive_is_plain)(scale)) {
        T(reference)()->drive_decode(d, n, code, &sink);
        return;
    }
    hadamard_of_bits(width, code + sizeof(real), transformed);

    const size_t whole = n - n % GROUP;
    if (sink.base != NULL)
        T(put_rows)(d, whole, levels, scale, SINK_ADD, sink);
    else if (sink.stream && (uintptr_t)sink.out % 16 == 0)
        T(put_rows)(d, whole, levels, scale, SINK_STREAM, sink);
    else
        T(put_rows)(d, whole, levels, scale, SINK_STORE, sink);

    if (whole < n) {
        uint32_t words[GROUP];
        gw_drive_signs(d, whole / GW_SIGN_TILE, words);
        for (size_t i = whole; i < n; i++) {
            const int level = gw_drive_negates(words, i) ? -levels[i] : levels[i];
            T(deliver)(&sink, i, T(drive_value)(scale, level));
        }
    }
}
