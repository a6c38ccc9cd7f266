/* Plain passes over arrays of f32 or f64, for the paths that are not a step's usual work. */
#ifndef GW_CODELETS_VALUES_H
#define GW_CODELETS_VALUES_H

#include <gradweave/core.h>

#include <stdbool.h>

bool gw_values_finite(gw_dtype type, size_t count, const void *values);
bool gw_values_zero(gw_dtype type, size_t count, const void *values);
void gw_values_fill(gw_dtype type, size_t count, void *values, double value);
void gw_values_scale(gw_dtype type, size_t count, void *values, double factor);

/* values += factor * addends. Where an addend is zero, the value keeps its bits. */
void gw_values_add(gw_dtype type, size_t count, void *values, const void *addends, double factor);

#endif
