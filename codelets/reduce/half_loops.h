/* Conversions of arrays in plain C, which each instruction set compiles for itself. */
#ifndef GW_CODELETS_REDUCE_HALF_LOOPS_H
#define GW_CODELETS_REDUCE_HALF_LOOPS_H

#include "codelets/reduce/half.h"

static inline void widen_plainly(gw_dtype type, size_t count, const uint16_t *in, float *out)
{
    for (size_t i = 0; type == GW_F16 && i < count; i++)
        out[i] = gw_f16_widen(in[i]);
    for (size_t i = 0; type == GW_BF16 && i < count; i++)
        out[i] = gw_bf16_widen(in[i]);
}

static inline void narrow_plainly(gw_dtype type, size_t count, const float *in, uint16_t *out)
{
    for (size_t i = 0; type == GW_F16 && i < count; i++)
        out[i] = gw_f16_narrow(in[i]);
    for (size_t i = 0; type == GW_BF16 && i < count; i++)
        out[i] = gw_bf16_narrow(in[i]);
}

#endif
