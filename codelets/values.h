/* Plain passes over arrays of any arithmetic type. Halves are worked on in f32. */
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

/* The rest take only f32 and f64. */

/* out = factor * velocity + in, which is the new velocity wherever it is finite. */
void gw_values_momentum(gw_dtype type, size_t count, void *out, void *velocity, const void *in,
                        double factor);

/* The sums of squares that tell what a coding did. */
typedef struct gw_squares {
    double in;
    double coded; /* the input with its residual */
    double lost;
} gw_squares;

/* `residual` is what the coding left; NULL if it keeps none. */
gw_squares gw_values_squares(gw_dtype type, size_t count, const void *in, const void *decoded,
                             const void *residual);

#endif
