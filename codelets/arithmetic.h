/* The part of arithmetic.inc that is the same for both types. */
#ifndef GW_CODELETS_ARITHMETIC_H
#define GW_CODELETS_ARITHMETIC_H

#include "codelets/isa.h"

#include <string.h>
#ifndef __cplusplus
#include <tgmath.h>
#endif

#define GROUP ((size_t)32)
#define SUM_LANES (128 / sizeof(real))
#define HEADER_BYTES (2 * sizeof(real))
#define INLINE GW_ANYWHERE __attribute__((always_inline))
#ifdef __cplusplus
#define UNROLLED _Pragma("unroll")
#else
#define UNROLLED _Pragma("GCC unroll 32")
#endif

/* Each names the two sums that its bounds come from. */
typedef enum block_rule {
    RULE_ZERO, /* of the values below zero, and of the others */
    RULE_MEAN, /* of the values, and of their distances from the mean */
    RULE_RMS   /* of the squares */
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
        return RULE_RMS;
    return q->mean_threshold ? RULE_MEAN : RULE_ZERO;
}

#endif
