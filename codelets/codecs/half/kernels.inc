/* The coding of one group, for one type. The file that includes it has widen() and narrow(). */
#include "codelets/simd/arithmetic.h"

#include "codelets/codecs/half/scalar.inc"

/* On the bits, as all tests here are, so that the loops are vectorised. */
static inline real_mask T(size_bits)(real value)
{
    real_mask bits;
    value = fabs(value);
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static inline real T(if_finite)(real test, real then, real otherwise)
{
    const real_mask finite = -(real_mask)(T(size_bits)(test) <= T(size_bits)(REAL_MAX));
    real_mask a;
    real_mask b;

    memcpy(&a, &then, sizeof a);
    memcpy(&b, &otherwise, sizeof b);
    a = (a & finite) | (b & ~finite);
    memcpy(&then, &a, sizeof a);
    return then;
}

static real T(largest_finite)(size_t count, const real *values)
{
    real_mask most = 0;
    real largest;

    for (size_t i = 0; i < count; i++) {
        const real_mask size = T(size_bits)(T(if_finite)(values[i], values[i], 0));
        most = size > most ? size : most;
    }
    memcpy(&largest, &most, sizeof most);
    return largest;
}

/* Asks for the group after the next as it goes, so that memory never rests. */
static void T(narrow_and_fetch)(gw_dtype wire, size_t count, const float *values, const real *in,
                                uint16_t *code)
{
    const size_t piece = 128;

    for (size_t i = 0; i < count; i += piece) {
        const uintptr_t ahead = (uintptr_t)(in + i) + sizeof(real) * 2 * GW_HALF_GROUP;
        for (size_t k = 0; k < piece * sizeof(real); k += 64)
            __builtin_prefetch((const void *)(ahead + k), 0, 2);
        narrow(wire, GW_MIN(piece, count - i), values + i, code + i);
    }
}

static void T(encode)(gw_dtype wire, size_t count, const void *in, void *residual, uint16_t *code)
{
    const bool is_scaled = gw_half_is_scaled(wire, sizeof(real) == 4 ? GW_F32 : GW_F64);
    const real *values = in;
    real *lost = residual;
    real sums[GW_HALF_GROUP];
    float scaled[GW_HALF_GROUP];

    if (lost != NULL) {
        for (size_t i = 0; i < count; i++)
            sums[i] = T(if_finite)(values[i] + lost[i], values[i] + lost[i], values[i]);
        values = sums;
    }
    const real largest = T(largest_finite)(count, values);
    const int exponent = is_scaled ? T(half_exponent)(largest) : 0;
    const real down = ldexp((real)1, exponent);
    const real up = 1 / down;
    const bool is_as_given = !is_scaled && largest <= REAL_MAX / 2;

    for (size_t i = 0; !is_as_given && i < count; i++)
        scaled[i] = (float)(values[i] * up);
    if (largest > REAL_MAX / 2)
        for (size_t i = 0; i < count; i++)
            scaled[i] = T(half_limited)(wire, scaled[i]);
    if (is_scaled)
        *code++ = (uint16_t)exponent;
    T(narrow_and_fetch)(wire, count, is_as_given ? (const float *)values : scaled, in, code);
    if (lost != NULL) {
        widen(wire, count, code, scaled);
        for (size_t i = 0; i < count; i++)
            lost[i] = T(if_finite)(values[i], values[i] - (real)scaled[i] * down, lost[i]);
    }
}

static void T(decode)(gw_dtype wire, size_t count, const uint16_t *code, void *out)
{
    float scaled[GW_HALF_GROUP];
    real *values = out;

    if (!gw_half_is_scaled(wire, sizeof(real) == 4 ? GW_F32 : GW_F64)) {
        widen(wire, count, code, out);
        return;
    }
    const real down = ldexp((real)1, (int16_t)*code++);
    widen(wire, count, code, scaled);
    for (size_t i = 0; i < count; i++)
        values[i] = (real)scaled[i] * down;
}
