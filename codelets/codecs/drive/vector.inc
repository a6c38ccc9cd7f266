/*
 * A DRIVE block in vectors; a part of vector.inc.
 *
 * The block stays in the first-level cache between a pass that reads memory and one that writes it.
 * Those two also do the signs, the sums and some stages; the passes between do up to three stages
 * each, in registers.
 */
#include "codelets/codecs/drive/blocks.inc"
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

/* Returns the sum of the magnitudes times their levels. */
INLINE real T(put_planes)(int bits, size_t width, const vec *y, real root, uint8_t *planes)
{
    const int levels = 1 << (bits - 1);
    vec sums[GROUP_VECTORS] = {0};

    for (size_t i = 0; i < width; i += GROUP) {
        level_vec groups[GW_DRIVE_MAX_BITS][GROUP_VECTORS] = {0};
        UNROLLED
        for (size_t k = 0; k < GROUP_VECTORS; k++) {
            const vec magnitude = T(magnitude)(y[i / LANES + k]);
            vec level = T(splat)((real)gw_drive_level(bits, 0));

            groups[0][k] = __builtin_convertvector(y[i / LANES + k] < 0, level_vec);
            UNROLLED
            for (int next = 1; next < levels; next++) {
                const mask above = magnitude > T(drive_threshold)(bits, next, root);
                level = T(select)(above, T(splat)((real)gw_drive_level(bits, next)), level);
                /* Counting up to `next` flips these bits of the index. */
                const int flipped = __builtin_ctz((unsigned)next) + 1;
                UNROLLED
                for (int bit = 0; bit < flipped; bit++)
                    groups[1 + bit][k] ^= __builtin_convertvector(above, level_vec);
            }
            sums[k] += magnitude * level;
        }
        UNROLLED
        for (int plane = 0; plane < bits; plane++)
            pack_group(planes + ((size_t)plane * width + i) / 8, groups[plane], 1);
    }
    return T(fold_column_vectors)(sums);
}

static real T(put_any_planes)(int bits, size_t width, const vec *y, real root, uint8_t *planes)
{
    return bits == 1   ? T(put_planes)(1, width, y, root, planes)
           : bits == 2 ? T(put_planes)(2, width, y, root, planes)
           : bits == 3 ? T(put_planes)(3, width, y, root, planes)
                       : T(put_planes)(4, width, y, root, planes);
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
        T(put_wire_value)(code, gw_drive_block_bytes(d, n) / sizeof(real) - 1, 0); /* any padding */
        const real products = T(put_any_planes)(d->bits, width, x, sqrt(squares), code + sizeof(real));
        T(put_wire_value)(code, 0, squares / products);
    } else if (T(all_zero)((T(source)){.in = in, .n = n})) {
        memset(code, 0, gw_drive_block_bytes(d, n));
    } else {
        T(reference)()->drive_encode(d, n, in, NULL, code);
    }
}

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
        UNROLLED
        for (size_t k = 0; k < GROUP_VECTORS; k++) {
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
            const mask sign = __builtin_convertvector(groups[0][k], mask) & (mask)T(splat)((real)-0.0);
            row[k] = T(lane_stages)((vec)((mask)choices[0] ^ sign));
        }
        T(butterflies)(row, GROUP_VECTORS);
        UNROLLED
        for (size_t k = 0; k < GROUP_VECTORS; k++)
            x[i / LANES + k] = row[k];
    }
}

/* Leaves the transformed levels in `x`: as int16_t at one bit, where that is exact and faster. */
static void T(transform_planes)(int bits, size_t width, const uint8_t *planes, vec *x)
{
    if (bits == 1) {
        hadamard_of_bits(width, planes, (short_vec *)x);
        return;
    }
    bits == 2   ? T(get_planes)(2, width, planes, x)
    : bits == 3 ? T(get_planes)(3, width, planes, x)
                : T(get_planes)(4, width, planes, x);
    T(stages)(x, width / LANES, GROUP_VECTORS);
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
INLINE void T(put_rows)(const gw_drive *d, size_t n, const vec *levels, real scale,
                        const real *units, sink_mode mode, gw_sink sink)
{
    const T(divisor) by = T(divisor_of)(mode == SINK_ADD ? sink.divisor : 1);
    const bool is_short = d->bits == 1;

    for (size_t first = 0; first < n; first += GW_SIGN_TILE) {
        T(signs) signs = T(signs_of)(d, first / GW_SIGN_TILE);
        for (size_t i = first; i < GW_MIN(first + GW_SIGN_TILE, n); i += GROUP) {
            if (mode == SINK_ADD)
                T(prefetch_group)((T(source)){.in = sink.base}, i);
            UNROLLED
            for (size_t k = 0; k < GROUP_VECTORS; k++) {
                const size_t at = i + k * LANES;
                vec v = is_short ? T(widen)((const int16_t *)levels + at) : levels[at / LANES];

                v *= (vec)((mask)T(splat)(scale) ^ T(next_signs)(&signs, k));
                if (units != NULL)
                    v *= T(load)(units + at);
                T(deliver_vector)(&sink, mode, by, at, v + 0);
            }
        }
    }
}

/* The reference takes no units without their code, so they are applied here. */
static void T(decode_rare_block)(const gw_drive *d, size_t n, const uint8_t *code,
                                 const real *units, gw_sink sink)
{
    real z[n];

    T(reference)()->drive_decode(d, n, code, &(gw_sink){.out = z});
    for (size_t i = 0; i < n; i++)
        T(deliver)(&sink, i, units != NULL ? T(drive_from_units)(z[i], units[i]) : z[i]);
}

static void T(drive_decode_block)(const gw_drive *d, size_t n, const uint8_t *code,
                                  const real *units, gw_sink sink)
{
    const real scale = T(wire_value)(code, 0);
    const size_t width = gw_drive_width(n);
    vec levels[width / LANES];

    if (scale != 0 && !T(drive_is_plain)(scale, units != NULL)) {
        T(decode_rare_block)(d, n, code, units, sink);
        return;
    }
    T(transform_planes)(d->bits, width, code + sizeof(real), levels);

    const size_t whole = n - n % GROUP;
    if (sink.base != NULL)
        T(put_rows)(d, whole, levels, scale, units, SINK_ADD, sink);
    else if (sink.stream && (uintptr_t)sink.out % 16 == 0)
        T(put_rows)(d, whole, levels, scale, units, SINK_STREAM, sink);
    else
        T(put_rows)(d, whole, levels, scale, units, SINK_STORE, sink);

    if (whole < n) {
        uint32_t words[GROUP];
        gw_drive_signs(d, whole / GW_SIGN_TILE, words);
        for (size_t i = whole; i < n; i++) {
            const int level = d->bits == 1 ? ((const int16_t *)levels)[i] : (int)levels[i / LANES][i % LANES];
            const real z = T(drive_value)(scale, gw_drive_negates(words, i) ? -level : level);
            T(deliver)(&sink, i, units != NULL ? T(drive_from_units)(z, units[i]) : z);
        }
    }
}
