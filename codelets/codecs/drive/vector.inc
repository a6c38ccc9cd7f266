/*
 * A DRIVE block in vectors; a part of vector.inc.
 *
 * Memory is read once and written once, and the block stays in the first-level cache between. The
 * passes over it are short, since the processor overlaps long chains of dependent steps badly.
 */
#include "codelets/codecs/drive/blocks.inc"
#include "codelets/codecs/drive/vector_bits.inc"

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

INLINE vec T(swap_lanes)(vec v, size_t stride)
{
    mask partners = {0};
    UNROLLED
    for (size_t lane = 0; lane < LANES; lane++)
        partners[lane] = (real_mask)(lane ^ stride);
    return T(permute)(v, partners);
}

/* The stage of a stride within one vector. */
INLINE vec T(lane_stage)(vec v, size_t stride)
{
    vec signs = {0};

    if (stride >= LANES)
        return v;
    UNROLLED
    for (size_t lane = 0; lane < LANES; lane++)
        signs[lane] = lane & stride ? -1 : 1;
    return T(multiply_add)(v, signs, T(swap_lanes)(v, stride));
}

/* Two of those, from `stride`. Not a loop, in which GCC would work out the shuffles at run time. */
INLINE vec T(lane_stages)(vec v, size_t stride)
{
    return T(lane_stage)(T(lane_stage)(v, stride), 2 * stride);
}

INLINE vec T(fold_lanes)(vec v, size_t stride)
{
    return stride < LANES ? v + T(swap_lanes)(v, stride) : v;
}

INLINE real T(fold_columns)(vec sums[GROUP_VECTORS])
{
    UNROLLED
    for (size_t half = GROUP_VECTORS / 2; half > 0; half /= 2) {
        UNROLLED
        for (size_t k = 0; k < half; k++)
            sums[k] += sums[k + half];
    }
    return T(fold_lanes)(T(fold_lanes)(T(fold_lanes)(T(fold_lanes)(sums[0], 8), 4), 2), 1)[0];
}

INLINE vec T(terms_of)(sum_term term, vec v)
{
    return term == TERM_SQUARE ? v * v : T(magnitude)(v);
}

/* Of squares or of magnitudes. */
INLINE real T(sum_columns)(size_t n, const real *x, sum_term term)
{
    const size_t whole = n - n % GROUP;
    vec sums[GROUP_VECTORS] = {0};

    for (size_t i = 0; i < whole; i += GROUP) {
        EACH_VECTOR (k)
            sums[k] += T(terms_of)(term, T(load)(x + i + k * LANES));
    }
    EACH_VECTOR (k) {
        const size_t at = whole + k * LANES;
        vec rest = {0};
        if (at + LANES <= n)
            rest = T(load)(x + at);
        else if (at < n)
            rest = T(load_part)(x + at, n - at);
        sums[k] += T(terms_of)(term, rest);
    }
    return T(fold_columns)(sums);
}

/* Draws the sign words of a block: GROUP for each tile. */
static void T(draw_signs)(const gw_drive *d, size_t width, uint32_t *words)
{
    for (size_t tile = 0; tile * GW_SIGN_TILE < width; tile++)
        gw_drive_signs(d, tile, words + tile * GROUP);
}

/* The sign words of a tile, with the bit of the next row in the place of a value's sign. */
typedef struct {
    bits_vec words[GROUP_VECTORS];
} T(signs);

/* Of the tile that starts at value `first`. */
INLINE T(signs) T(signs_of)(const uint32_t *words, size_t first)
{
    T(signs) signs;

    EACH_VECTOR (k) {
        level_vec narrow;
        memcpy(&narrow, words + first / GW_SIGN_TILE * GROUP + k * LANES, sizeof narrow);
        signs.words[k] = __builtin_convertvector(narrow, bits_vec) << (8 * sizeof(real) - 32);
    }
    return signs;
}

/* Gives `v` the signs of vector `k` of the next row. */
INLINE vec T(flip_next)(T(signs) * signs, size_t k, vec v)
{
    const mask row = (mask)signs->words[k] & (mask)T(splat)((real)-0.0);
    signs->words[k] += signs->words[k];
    return (vec)((mask)v ^ row);
}

#include "codelets/codecs/drive/vector_units.inc"
#include "codelets/codecs/drive/vector_decode.inc"
#include "codelets/codecs/drive/vector_encode.inc"
