/* The encoder of a block, with its feedback; a part of drive's vector.inc. */

/* A block that is padded to its width. */
typedef struct {
    size_t width;
    const uint32_t *words; /* of signs */
    uintptr_t ahead;
    vec *x; /* room for its transform */
} T(drive_block);

/* At the GROUP from `i`, asks for its share of one half of the memory ahead. */
INLINE void T(prefetch_half)(const T(drive_block) * b, size_t half, size_t i)
{
    const uintptr_t at = b->ahead + (half * b->width + i) * (sizeof(real) / 2);
    UNROLLED
    for (size_t k = 0; k < GROUP * sizeof(real) / 2; k += 64)
        __builtin_prefetch((const void *)(at + k), 0, 2);
}

/* drive_with_error() of each value. */
INLINE void T(add_errors)(size_t width, const real *z, const int8_t *errors, real step, real *v)
{
    for (size_t i = 0; i < width; i += GROUP) {
        vec row[GROUP_VECTORS];

        __builtin_prefetch((const void *)((uintptr_t)errors + 2048 + i), 1, 2);
        T(widen)(errors + i, 8, row);
        EACH_VECTOR (k)
            T(store)(v + i + k * LANES, T(load)(z + i + k * LANES) + row[k] * ((real)0.4 * step));
    }
}

/* Flips the signs and does the first two stages within vectors. Returns the sum of the squares. */
INLINE real T(flip_rows)(T(drive_block) b, const real *v)
{
    vec squares[GROUP_VECTORS];

    EACH_VECTOR (k)
        squares[k] = T(splat)(0);
    for (size_t first = 0; first < b.width; first += GW_SIGN_TILE) {
        T(signs) signs = T(signs_of)(b.words, first);
        for (size_t i = first; i < GW_MIN(first + GW_SIGN_TILE, b.width); i += GROUP) {
            T(prefetch_half)(&b, 0, i);
            EACH_VECTOR (k) {
                const vec values = T(load)(v + i + k * LANES);
                squares[k] += values * values;
                b.x[i / LANES + k] = T(lane_stages)(T(flip_next)(&signs, k, values), 1);
            }
        }
    }
    return T(fold_columns)(squares);
}

/* The other stages within vectors, and those within each `span` of them. */
INLINE void T(transform_spans)(vec *x, size_t count, size_t span)
{
    for (const vec *end = x + count; x < end; x += span) {
        vec v[8];
        UNROLLED
        for (size_t k = 0; k < span; k++)
            v[k] = T(lane_stages)(x[k], 4);
        T(butterflies)(v, span);
        UNROLLED
        for (size_t k = 0; k < span; k++)
            x[k] = v[k];
    }
}

/* Leaves H D v in the block's `x`, and returns the sum of the squares of v. */
APART real T(rotate)(const T(drive_block) * b, const real *v)
{
    const real squares = T(flip_rows)(*b, v);
    const size_t count = b->width / LANES;

    count < 8 ? T(transform_spans)(b->x, count, 1) : T(transform_spans)(b->x, count, 8);
    T(stages)(b->x, count, count < 8 ? 1 : 8);
    return squares;
}

/* Returns the sum of the magnitudes times their levels. */
INLINE real T(put_planes)(int bits, T(drive_block) b, real root, uint8_t *planes)
{
    const size_t width = b.width;
    const vec *y = b.x;
    const int levels = 1 << (bits - 1);
    vec sums[GROUP_VECTORS];

    EACH_VECTOR (k)
        sums[k] = T(splat)(0);
    for (size_t i = 0; i < width; i += GROUP) {
        level_vec groups[GW_DRIVE_MAX_BITS][GROUP_VECTORS] = {0};

        T(prefetch_half)(&b, 1, i);
        EACH_VECTOR (k) {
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
    return T(fold_columns)(sums);
}

APART real T(put_any_planes)(int bits, const T(drive_block) * b, real root, uint8_t *planes)
{
    return bits == 1   ? T(put_planes)(1, *b, root, planes)
           : bits == 2 ? T(put_planes)(2, *b, root, planes)
           : bits == 3 ? T(put_planes)(3, *b, root, planes)
                       : T(put_planes)(4, *b, root, planes);
}

/*
 * drive_error() of each value of `v`, given the transformed levels in the block's `x`. No decoding
 * is so far off that its steps overflow 32 bits.
 */
INLINE void T(put_errors)(T(drive_block) b, bool is_short, real scale, real per_step, const vec *v,
                          int8_t *errors)
{
    for (size_t first = 0; first < b.width; first += GW_SIGN_TILE) {
        T(signs) signs = T(signs_of)(b.words, first);
        for (size_t i = first; i < GW_MIN(first + GW_SIGN_TILE, b.width); i += GROUP) {
            vec decoded[GROUP_VECTORS];
            level_vec group[GROUP_VECTORS];

            T(get_row)(is_short, b.x, i, scale, &signs, decoded);
            EACH_VECTOR (k) {
                const vec steps = (v[i / LANES + k] - decoded[k]) * per_step;
                const mask sign = (mask)steps & (mask)T(splat)((real)-0.0);
                const vec half = (vec)(sign | (mask)T(splat)((real)0.5));
                group[k] = __builtin_convertvector(steps + half, level_vec);
            }
            pack_signed_group(errors + i, group);
        }
    }
}

/* `z` and `errors` are padded with zeros. Returns false for a rare block, which it leaves alone. */
static bool T(encode_padded)(const gw_drive *d, size_t n, const real *z, int8_t *errors,
                             uintptr_t ahead, uint8_t *code)
{
    const size_t width = gw_drive_width(n);
    uint32_t words[GW_DRIVE_MAX_BLOCK / GW_SIGN_TILE * GROUP];
    vec v[errors != NULL ? width / LANES : 1];
    vec x[width / LANES];
    const T(drive_block) b = {width, words, ahead, x};
    const real step =
        errors != NULL ? T(drive_error_step)(T(sum_columns)(width, z, TERM_SQUARE), n) : 0;

    T(draw_signs)(d, width, words);
    if (step != 0)
        T(add_errors)(width, z, errors, step, (real *)v);
    const real squares = T(rotate)(&b, step != 0 ? (real *)v : z);
    if (!T(drive_is_ordinary)(squares))
        return false;

    T(put_wire_value)(code, gw_drive_block_bytes(d, n) / sizeof(real) - 1, 0); /* any padding */
    const real scale = squares / T(put_any_planes)(d->bits, &b, sqrt(squares), code + sizeof(real));
    T(put_wire_value)(code, 0, scale);
    if (step != 0) {
        T(transform_planes)(d->bits, width, code + sizeof(real), x);
        d->bits == 1 ? T(put_errors)(b, true, scale, 1 / step, v, errors)
                     : T(put_errors)(b, false, scale, 1 / step, v, errors);
    }
    return true;
}

static bool T(pad_and_encode)(const gw_drive *d, size_t n, const real *z, int8_t *errors,
                              uintptr_t ahead, uint8_t *code)
{
    const size_t width = gw_drive_width(n);
    real padded[width];
    int8_t padded_errors[width];

    memset(padded, 0, sizeof padded);
    memcpy(padded, z, n * sizeof(real));
    if (errors == NULL)
        return T(encode_padded)(d, n, padded, NULL, ahead, code);

    memset(padded_errors, 0, width);
    memcpy(padded_errors, errors, n);
    const bool is_coded = T(encode_padded)(d, n, padded, padded_errors, ahead, code);
    memcpy(errors, padded_errors, n);
    return is_coded;
}

static void T(drive_encode_block)(const gw_drive *d, size_t n, const real *z, int8_t *errors,
                                  uintptr_t ahead, uint8_t *code)
{
    if (n < gw_drive_width(n) ? T(pad_and_encode)(d, n, z, errors, ahead, code)
                              : T(encode_padded)(d, n, z, errors, ahead, code))
        return;
    if (T(all_zero)((T(source)){.in = z, .n = n}))
        memset(code, 0, gw_drive_block_bytes(d, n));
    else
        T(reference)()->drive_encode(d, n, z, errors, code);
}
