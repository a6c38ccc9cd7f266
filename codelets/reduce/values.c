#include "codelets/reduce/values.h"

#include "base/dtype.h"
#include "codelets/reduce/half.h"

#include <string.h>
#include <tgmath.h>

#define KERNELS "codelets/reduce/values.inc"
#include "codelets/simd/for_each_type.inc"

/* A walk over halves, which holds a few at a time as floats. */
typedef struct slab {
    gw_dtype type;
    const uint16_t *at;
    size_t left, count;
    float values[GW_HALF_GROUP];
} slab;

static bool load_next(slab *s)
{
    if (s->left == 0)
        return false;
    s->at += s->count;
    s->count = GW_MIN(s->left, (size_t)GW_HALF_GROUP);
    s->left -= s->count;
    gw_half_convert(s->count, (gw_floats){GW_F32, s->values}, (gw_floats){s->type, (void *)s->at});
    return true;
}

static void store(slab *s)
{
    gw_half_convert(s->count, (gw_floats){s->type, (void *)s->at}, (gw_floats){GW_F32, s->values});
}

static bool is_half(gw_dtype type)
{
    return gw_dtype_working(type) != type;
}

double gw_values_largest(gw_dtype type)
{
    if (is_half(type))
        return type == GW_F16 ? GW_F16_MAX : 0x1.fep127;
    return type == GW_F32 ? FLT_MAX : DBL_MAX;
}

bool gw_values_finite(gw_dtype type, size_t count, const void *values)
{
    if (!is_half(type))
        return gw_isa_kernels(gw_isa_fastest(), type)->all_finite(count, values);

    const uint16_t exponent = type == GW_F16 ? 0x7c00 : 0x7f80;
    uint16_t others = 0;
    for (size_t i = 0; i < count; i++)
        others |= (((const uint16_t *)values)[i] & exponent) == exponent;
    return others == 0;
}

bool gw_values_within(gw_dtype type, size_t count, const void *values, double limit)
{
    if (!is_half(type))
        return type == GW_F32 ? within_f32(count, values, (float)limit)
                              : within_f64(count, values, limit);
    for (slab s = {type, values, count}; load_next(&s);)
        if (!within_f32(s.count, s.values, (float)limit))
            return false;
    return true;
}

bool gw_values_zero(gw_dtype type, size_t count, const void *values)
{
    if (!is_half(type))
        return type == GW_F32 ? zero_f32(count, values) : zero_f64(count, values);
    for (slab s = {type, values, count}; load_next(&s);)
        if (!zero_f32(s.count, s.values))
            return false;
    return true;
}

void gw_values_fill(gw_dtype type, size_t count, void *values, double value)
{
    if (type == GW_F32) {
        fill_f32(count, values, value);
    } else if (type == GW_F64) {
        fill_f64(count, values, value);
    } else if (type == GW_BYTE) {
        memset(values, (int)value, count);
    } else {
        const uint16_t half = (type == GW_F16 ? gw_f16_narrow : gw_bf16_narrow)((float)value);
        for (size_t i = 0; i < count; i++)
            ((uint16_t *)values)[i] = half;
    }
}

void gw_values_scale(gw_dtype type, size_t count, void *values, double factor)
{
    if (type == GW_F32) {
        scale_f32(count, values, factor);
    } else if (type == GW_F64) {
        scale_f64(count, values, factor);
    } else {
        for (slab s = {type, values, count}; load_next(&s); store(&s))
            scale_f32(s.count, s.values, factor);
    }
}

void gw_values_add(gw_dtype type, size_t count, void *values, const void *addends, double factor)
{
    if (type == GW_F32) {
        add_f32(count, values, addends, factor);
    } else if (type == GW_F64) {
        add_f64(count, values, addends, factor);
    } else {
        slab more = {type, addends, count};
        for (slab s = {type, values, count}; load_next(&s) && load_next(&more); store(&s))
            add_f32(s.count, s.values, more.values, factor);
    }
}

void gw_values_add_carry(gw_dtype type, size_t count, void *values, void *carry, double limit)
{
    if (type == GW_F32) {
        add_carry_f32(count, values, carry, (float)limit);
    } else if (type == GW_F64) {
        add_carry_f64(count, values, carry, limit);
    } else {
        float *owed = carry;
        for (slab s = {type, values, count}; load_next(&s); store(&s), owed += s.count)
            add_carry_f32(s.count, s.values, owed, (float)limit);
    }
}

void gw_values_clamp(gw_dtype type, size_t count, void *state, void *backup, double limit)
{
    if (type == GW_F32)
        clamp_f32(count, state, backup, (float)limit);
    else
        clamp_f64(count, state, backup, limit);
}

void gw_values_unclamp(gw_dtype type, size_t count, void *state, const void *backup, double limit)
{
    if (type == GW_F32)
        unclamp_f32(count, state, backup, (float)limit);
    else
        unclamp_f64(count, state, backup, limit);
}

void gw_values_momentum(gw_dtype type, size_t count, void *out, void *velocity, const void *in,
                        double factor)
{
    if (type == GW_F32)
        momentum_f32(count, out, velocity, in, factor);
    else
        momentum_f64(count, out, velocity, in, factor);
}

gw_squares gw_values_squares(gw_dtype type, size_t count, const void *in, const void *decoded,
                             const void *residual)
{
    return type == GW_F32 ? squares_f32(count, in, decoded, residual)
                          : squares_f64(count, in, decoded, residual);
}
