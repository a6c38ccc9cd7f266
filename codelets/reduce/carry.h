/* Narrowing to f16 without losing what does not fit. */
#ifndef GW_CODELETS_REDUCE_CARRY_H
#define GW_CODELETS_REDUCE_CARRY_H

#include "codelets/reduce/half.h"

/*
 * Gives a probe for each group of GW_HALF_GROUP values: the input at the first place where
 * result + carry is furthest beyond the range of f16, or 0 if it is nowhere beyond.
 */
void gw_f16_probe(size_t count, float *probes, const float *result, const float *carry,
                  const uint16_t *input);

/*
 * out = result + carry, as far as f16 holds it; the rest is the new carry. A result that is not
 * finite, or that overflows where its group's probe does too, passes as it is and leaves the carry
 * alone. `probes` may be NULL.
 */
void gw_f16_narrow_carrying(size_t count, uint16_t *out, const float *result, float *carry,
                            const float *probes);

#endif
