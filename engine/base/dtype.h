/* Facts about value types. */
#ifndef GW_BASE_DTYPE_H
#define GW_BASE_DTYPE_H

#include <gradweave/core.h>

#include <stdbool.h>

/* 0 for a number that is no gw_dtype. */
size_t gw_dtype_size(gw_dtype type);
const char *gw_dtype_name(gw_dtype type);

/* Fails unless `count` values of `type` have a size that the address space can hold. */
gw_status gw_dtype_check(gw_dtype type, size_t count);

static inline bool gw_dtype_is_float(gw_dtype type)
{
    return type == GW_F32 || type == GW_F64 || type == GW_F16 || type == GW_BF16;
}

static inline bool gw_dtype_is_integer(gw_dtype type)
{
    return type >= GW_I8 && type <= GW_U64;
}

/* The type in which values are summed and coded: f32 for the 16-bit types. */
static inline gw_dtype gw_dtype_working(gw_dtype type)
{
    return type == GW_F16 || type == GW_BF16 ? GW_F32 : type;
}

/* Fails unless `type` is one of floats or of integers. */
gw_status gw_dtype_check_arithmetic(gw_dtype type);

#endif
