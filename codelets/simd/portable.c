/* The reference kernels, in plain C. */
static inline void end_stream(void)
{
}

#define KERNELS "codelets/simd/portable.inc"
#include "codelets/simd/for_each_type.inc"

#include "codelets/reduce/integers.inc"

const gw_isa gw_isa_portable = {"portable", &kernels_f32, &kernels_f64, reduce_integers};
