#include "codelets/values.h"

#include <math.h>
#include <string.h>

#define KERNELS "codelets/values.inc"
#include "codelets/for_each_type.inc"

bool gw_values_finite(gw_dtype type, size_t count, const void *values)
{
    return type == GW_F32 ? finite_f32(count, values) : finite_f64(count, values);
}

bool gw_values_zero(gw_dtype type, size_t count, const void *values)
{
    return type == GW_F32 ? zero_f32(count, values) : zero_f64(count, values);
}

void gw_values_fill(gw_dtype type, size_t count, void *values, double value)
{
    if (type == GW_F32)
        fill_f32(count, values, value);
    else
        fill_f64(count, values, value);
}

void gw_values_scale(gw_dtype type, size_t count, void *values, double factor)
{
    if (type == GW_F32)
        scale_f32(count, values, factor);
    else
        scale_f64(count, values, factor);
}

void gw_values_add(gw_dtype type, size_t count, void *values, const void *addends, double factor)
{
    if (type == GW_F32)
        add_f32(count, values, addends, factor);
    else
        add_f64(count, values, addends, factor);
}
