/* The scalar steps of the reference quantizer, rare blocks included. The GPU takes the same. */

INLINE T(bounds) T(scaled)(T(bounds) b, real scale)
{
    return (T(bounds)){b.lo * scale, b.hi * scale};
}

/* What a header says: a grid, and the power of two that turns its values into the tensor's. */
typedef struct {
    T(grid) levels;
    real scale;
} T(decoder);

INLINE T(decoder) T(decoder_of)(const gw_quantizer *q, T(bounds) header)
{
    if (header.lo > header.hi)
        return (T(decoder)){T(grid_of)(q, q->bits, (T(bounds)){header.hi, header.lo}), UP};
    if (T(is_tiny)(q->bits, header))
        return (T(decoder)){T(grid_of)(q, q->bits, T(scaled)(header, UP)), DOWN};
    return (T(decoder)){T(grid_of)(q, q->bits, header), 1};
}

INLINE real T(decode)(const T(decoder) * decoder, uint32_t level)
{
    const real x = T(value_of)(&decoder->levels, level) * decoder->scale;
    return decoder->scale > 1 ? T(saturate)(x) : x;
}

/* What a finite block is measured scaled by, if its sums are not ordinary. */
INLINE real T(rare_scale)(block_rule rule, T(sums) sums)
{
    return !is_one_bit(rule) && sums.first < 1 ? UP : DOWN;
}

INLINE T(bounds)
    T(header_of)(const gw_quantizer *q, block_rule rule, T(sums) sums, size_t n, real scale)
{
    T(bounds) b = T(bounds_of)(q, rule, sums, n);

    if (scale >= 1)
        return scale > 1 ? T(scaled)(b, DOWN) : b;
    if (b.lo == b.hi) /* Equal bounds could not show the swap. */
        b.lo = nextafter(b.lo, -REAL_MAX);
    return (T(bounds)){b.hi, b.lo};
}

/* The grid for the block's values times `scale`. */
INLINE T(grid) T(encoder_of)(const gw_quantizer *q, T(bounds) header, real scale)
{
    return scale < 1 ? T(decoder_of)(q, header).levels
                     : T(grid_of)(q, q->bits, T(scaled)(header, scale));
}
