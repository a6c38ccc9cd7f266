/* The part of arithmetic.inc that is the same for both types. */
#ifndef GW_CODELETS_SIMD_ARITHMETIC_H
#define GW_CODELETS_SIMD_ARITHMETIC_H

#include "codelets/simd/isa.h"

#include <string.h>
#ifndef __cplusplus
#include <tgmath.h>
#endif

#define GROUP ((size_t)32)
#define SUM_LANES (128 / sizeof(real))
#define HEADER_BYTES (2 * sizeof(real))
#define INLINE GW_ANYWHERE __attribute__((always_inline))
/* For the long parts of a long function, which would otherwise be slow to compile. */
#define APART static __attribute__((noinline))
#ifdef __cplusplus
#define UNROLLED _Pragma("unroll")
#else
#define UNROLLED _Pragma("GCC unroll 32")
#endif

/* What a block's bounds come from. */
typedef enum block_rule {
    RULE_ZERO, /* the sum of the values below zero, and that of the others */
    RULE_MEAN, /* the sum of the values, and that of their distances from the mean */
    RULE_RMS,  /* the sum of the squares */
    RULE_PEAK  /* the largest magnitude, which is NaN if any value is */
} block_rule;

typedef enum sum_term {
    TERM_VALUE,
    TERM_NEGATIVE,
    TERM_NOT_NEGATIVE,
    TERM_DISTANCE,
    TERM_SQUARE
} sum_term;

INLINE block_rule rule_of(const gw_quantizer *q)
{
    if (q->bits > 1)
        return q->range > 0 ? RULE_RMS : RULE_PEAK;
    return q->mean_threshold ? RULE_MEAN : RULE_ZERO;
}

INLINE bool is_one_bit(block_rule rule)
{
    return rule == RULE_ZERO || rule == RULE_MEAN;
}

#endif
