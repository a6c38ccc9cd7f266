/* Tests for NaN and infinity: on the bits, so that loops are vectorised and raise no exception. */

static inline bool T(is_finite)(real value)
{
    const real infinity = INFINITY;
    real_mask exponent;
    real_mask bits;

    memcpy(&exponent, &infinity, sizeof exponent);
    memcpy(&bits, &value, sizeof bits);
    return (bits & exponent) != exponent;
}

static inline bool T(all_finite)(size_t count, const void *values)
{
    real_mask others = 0;

#pragma GCC unroll 4
    for (size_t i = 0; i < count; i++) {
        real value;
        memcpy(&value, (const char *)values + i * sizeof value, sizeof value);
        others |= -(real_mask)!T(is_finite)(value);
    }
    return others == 0;
}
