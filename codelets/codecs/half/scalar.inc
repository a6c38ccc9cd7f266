/* How a group of values is scaled to fit a 16-bit type. The CPU and the GPU share this. */

/* Puts the group's largest finite value in the top binade of f16. */
INLINE int T(half_exponent)(real largest)
{
    if (largest == 0)
        return 0;
    const int exponent = GW_MAX(ilogb(largest) - 15, ilogb(REAL_MIN));
    /* One more keeps the largest from rounding to infinity, unless its decoding would then. */
    return exponent + (ldexp(largest, -exponent) > 65504 && largest <= REAL_MAX / 2);
}

/* For a group above REAL_MAX / 2, where rounding up could leave the range of the wire or of the
 * decoding. */
INLINE float T(half_limited)(gw_dtype wire, float scaled)
{
    const gw_dtype type = REAL_TYPE;
    const float limit = wire == GW_F16 ? 65504 : gw_bf16_widen(type == GW_F64 ? 0x477f : 0x7f7f);
    return isfinite(scaled) && fabsf(scaled) > limit ? copysignf(limit, scaled) : scaled;
}
