/* Plain passes over arrays of any arithmetic type. Halves are worked on in f32. */
#ifndef GW_CODELETS_REDUCE_VALUES_H
#define GW_CODELETS_REDUCE_VALUES_H

#include <gradweave/core.h>

#include <stdbool.h>

/* The type's largest finite value. */
double gw_values_largest(gw_dtype type);

bool gw_values_finite(gw_dtype type, size_t count, const void *values);

/* Whether no magnitude passes `limit`, which is finite in the working type. NaN passes it. */
bool gw_values_within(gw_dtype type, size_t count, const void *values, double limit);
bool gw_values_zero(gw_dtype type, size_t count, const void *values);
void gw_values_fill(gw_dtype type, size_t count, void *values, double value);
void gw_values_scale(gw_dtype type, size_t count, void *values, double factor);

/* values += factor * addends. Where an addend is zero, the value keeps its bits. */
void gw_values_add(gw_dtype type, size_t count, void *values, const void *addends, double factor);

/*
 * Moves as much of `carry`, which is of the working type, into `values` as keeps them within
 * `limit`. The values must be within it already.
 */
void gw_values_add_carry(gw_dtype type, size_t count, void *values, void *carry, double limit);

/* The rest take only f32 and f64. */

/* Copies `state` to `backup`, and then clamps it to [-limit, limit]. */
void gw_values_clamp(gw_dtype type, size_t count, void *state, void *backup, double limit);

/* Adds to `state` what gw_values_clamp() took off. The sum saturates. */
void gw_values_unclamp(gw_dtype type, size_t count, void *state, const void *backup, double limit);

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
