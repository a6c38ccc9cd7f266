/*
 * Narrowing a result that is not exact to f16, without an overflow that the exact one lacks.
 *
 * A probe tells the two apart. It is the exact result at one place in a group of GW_HALF_GROUP
 * values. `carry` may be NULL: then it counts as zeros, and what does not fit is dropped.
 */
#ifndef GW_CODELETS_REDUCE_CARRY_H
#define GW_CODELETS_REDUCE_CARRY_H

#include "codelets/reduce/half.h"

/* Gives the first place in each group where result + carry is furthest beyond f16; -1 if none is.
 */
void gw_f16_locate(size_t count, float *places, const float *result, const float *carry);

/* Replaces each group's place by the input there, or by 0. */
void gw_f16_probe(size_t count, float *places, const uint16_t *input);

/*
 * out = result + carry, as far as f16 holds it; the rest is the new carry. A result that is not
 * finite, or that overflows where its group's probe does too, passes as it is and leaves the carry
 * alone. `probes` may be NULL.
 */
void gw_f16_narrow_carrying(size_t count, uint16_t *out, const float *result, float *carry,
                            const float *probes);

#endif
