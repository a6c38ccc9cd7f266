/*
 * Conversions of one value between f32 and the 16-bit types, for the host and for a GPU.
 *
 * They round to nearest even and give the bits that F16C gives, NaNs included. The plain ones have
 * no branches, so compilers vectorise loops over them.
 */
#ifndef GW_CODELETS_REDUCE_HALF_SCALAR_H
#define GW_CODELETS_REDUCE_HALF_SCALAR_H

#include <float.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#ifdef __CUDACC__
#define GW_HALF_FN static inline __host__ __device__
#else
#define GW_HALF_FN static inline
#endif

#define GW_F16_MAX 65504.0F

enum {
    GW_HALF_GROUP = 1024, /* values that share a scale on the wire */
    GW_FLOAT_INFINITY = 0x7f800000
};

GW_HALF_FN uint32_t gw_float_bits(float value)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

GW_HALF_FN float gw_bits_float(uint32_t bits)
{
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

/* A choice that no compiler turns into a branch. */
GW_HALF_FN uint32_t gw_bits_if(int condition, uint32_t then, uint32_t otherwise)
{
    return otherwise ^ ((then ^ otherwise) & (0U - (uint32_t)condition));
}

GW_HALF_FN float gw_f16_widen(uint16_t half)
{
    const uint32_t size = half & 0x7fffU;
    const uint32_t subnormal = gw_float_bits((float)(int32_t)size * 0x1p-24F);
    const uint32_t normal = (size << 13) + ((127U - 15) << 23);
    const uint32_t special = size << 13 | GW_FLOAT_INFINITY | (uint32_t)(size > 0x7c00) << 22;
    const uint32_t bits =
        gw_bits_if(size < 0x400, subnormal, gw_bits_if(size < 0x7c00, normal, special));
    return gw_bits_float(bits | (half & 0x8000U) << 16);
}

GW_HALF_FN uint16_t gw_f16_narrow(float value)
{
    const uint32_t bits = gw_float_bits(value);
    const uint32_t size = bits & 0x7fffffff;
    /* Adding a half leaves a subnormal's rounded digits at the low end. */
    const uint32_t subnormal = gw_float_bits(gw_bits_float(size) + 0.5F) & 0x7ff;
    const uint32_t normal = (size - ((127U - 15) << 23) + 0xfff + (size >> 13 & 1)) >> 13;
    const uint32_t special =
        gw_bits_if(size > GW_FLOAT_INFINITY, 0x7e00 | (size >> 13 & 0x3ff), 0x7c00);
    const uint32_t half = gw_bits_if(size < (127U - 14) << 23, subnormal,
                                     gw_bits_if(size < (127U + 16) << 23, normal, special));
    return (uint16_t)(half | (bits >> 16 & 0x8000));
}

/* Orders as magnitudes do, with infinity and NaN above all others. */
GW_HALF_FN uint32_t gw_float_size(float value)
{
    return gw_float_bits(value) & 0x7fffffff;
}

/* Whether the value is not finite once it is rounded to f16. */
GW_HALF_FN int gw_f16_overflows(float value)
{
    return gw_float_size(value) >= gw_float_bits(65520.0F);
}

/* What gw_f16_locate() seeks the greatest of: 0 unless result + carry is finite and overflows. */
GW_HALF_FN uint32_t gw_f16_excess(const float *result, const float *carry, size_t i)
{
    const float value = carry != NULL ? result[i] + carry[i] : result[i];
    const uint32_t size = gw_float_size(value);
    return gw_bits_if(gw_f16_overflows(value) & (size < GW_FLOAT_INFINITY), size, 0);
}

/* One value of gw_f16_narrow_carrying(). */
GW_HALF_FN uint16_t gw_f16_narrow_with(const float *result, float *carry, size_t i, float probe)
{
    const float value = result[i];
    if (gw_float_size(value) >= GW_FLOAT_INFINITY ||
        (gw_f16_overflows(value) && gw_f16_overflows(probe)))
        return gw_f16_narrow(value);

    const bool carries = carry != NULL && carry[i] != 0;
    float owed = carries ? value + carry[i] : value;
    owed = owed > FLT_MAX ? FLT_MAX : owed < -FLT_MAX ? -FLT_MAX : owed;
    const float paid = !gw_f16_overflows(owed) ? owed : owed > 0 ? GW_F16_MAX : -GW_F16_MAX;
    if (carries || (carry != NULL && owed != paid)) /* else a zero keeps its sign */
        carry[i] = owed - paid;
    return gw_f16_narrow(paid);
}

GW_HALF_FN float gw_bf16_widen(uint16_t half)
{
    return gw_bits_float((uint32_t)half << 16);
}

GW_HALF_FN uint16_t gw_bf16_narrow(float value)
{
    const uint32_t bits = gw_float_bits(value);
    const uint32_t rounded = bits + 0x7fff + (bits >> 16 & 1);
    const int is_nan = (bits & 0x7fffffff) > GW_FLOAT_INFINITY;
    return (uint16_t)(gw_bits_if(is_nan, bits | 0x400000, rounded) >> 16);
}

#endif
