/* Facts about value types. */
#ifndef GW_BASE_DTYPE_H
#define GW_BASE_DTYPE_H

#include <gradweave/core.h>

/* 0 for a number that is no gw_dtype. */
size_t gw_dtype_size(gw_dtype type);
const char *gw_dtype_name(gw_dtype type);

/* Fails unless `count` values of `type` have a size that the address space can hold. */
gw_status gw_dtype_check(gw_dtype type, size_t count);

/* The type in which values are summed and coded: f32 for the 16-bit types. */
static inline gw_dtype gw_dtype_working(gw_dtype type)
{
    return type == GW_F16 || type == GW_BF16 ? GW_F32 : type;
}

/* Fails unless the kernels can compute on `type`. */
gw_status gw_dtype_check_arithmetic(gw_dtype type);

#endif
