/* Facts about value types. */
#ifndef GW_BASE_DTYPE_H
#define GW_BASE_DTYPE_H

#include <gradweave/core.h>

/* 0 for a number that is no gw_dtype. */
size_t gw_dtype_size(gw_dtype type);
const char *gw_dtype_name(gw_dtype type);

/* Fails unless `count` values of `type` have a size that the address space can hold. */
gw_status gw_dtype_check(gw_dtype type, size_t count);

/* Fails unless the kernels can compute on `type`. */
gw_status gw_dtype_check_arithmetic(gw_dtype type);

#endif
