/* Arrays of any type of floats, seen as doubles, so that one test serves them all. */
#ifndef GW_TESTS_VALUES_H
#define GW_TESTS_VALUES_H

#include "codelets/reduce/half_scalar.h"

#include <gradweave/core.h>

#include <math.h>
#include <stdlib.h>

static inline size_t value_size(gw_dtype type)
{
    if (type == GW_BYTE || type == GW_I8 || type == GW_U8)
        return 1;
    if (type == GW_F16 || type == GW_BF16)
        return 2;
    return type == GW_F32 || type == GW_I32 || type == GW_U32 ? 4 : 8;
}

/* calloc() that never returns NULL. */
static inline void *must_allocate(size_t count, size_t size)
{
    void *memory = calloc(count > 0 ? count : 1, size);
    if (memory == NULL)
        abort();
    return memory;
}

static inline void *values_new(gw_dtype type, size_t count)
{
    return must_allocate(count, value_size(type));
}

static inline double value_at(gw_dtype type, const void *values, size_t i)
{
    if (type == GW_F16 || type == GW_BF16)
        return (type == GW_F16 ? gw_f16_widen : gw_bf16_widen)(((const uint16_t *)values)[i]);
    return type == GW_F32 ? ((const float *)values)[i] : ((const double *)values)[i];
}

static inline void value_set(gw_dtype type, void *values, size_t i, double value)
{
    if (type == GW_F16 || type == GW_BF16)
        ((uint16_t *)values)[i] = (type == GW_F16 ? gw_f16_narrow : gw_bf16_narrow)((float)value);
    else if (type == GW_F32)
        ((float *)values)[i] = (float)value;
    else
        ((double *)values)[i] = value;
}

/* The largest magnitude among `count` values from `first` on. */
static inline double values_largest(gw_dtype type, const void *values, size_t first, size_t count)
{
    double largest = 0;
    for (size_t i = first; i < first + count; i++)
        largest = fmax(largest, fabs(value_at(type, values, i)));
    return largest;
}

#endif
