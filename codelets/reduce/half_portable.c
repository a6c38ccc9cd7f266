/* The half-precision kernels in plain C. */
#include "codelets/reduce/half_loops.h"

#define widen widen_plainly
#define narrow narrow_plainly

#define KERNELS "codelets/codecs/half/kernels.inc"
#include "codelets/simd/for_each_type.inc"

const gw_half_kernels gw_half_portable = {
    widen, narrow, {encode_f32, decode_f32}, {encode_f64, decode_f64}};
