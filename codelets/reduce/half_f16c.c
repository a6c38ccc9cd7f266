/* The half-precision kernels for AVX2 with F16C. Only this file is compiled for the pair. */
#include "codelets/reduce/half_loops.h"

#ifdef __x86_64__
#include <immintrin.h>

static inline __attribute__((always_inline)) void widen(gw_dtype type, size_t count,
                                                        const uint16_t *in, float *out)
{
    size_t i = 0;

    for (; type == GW_F16 && i + 8 <= count; i += 8)
        _mm256_storeu_ps(out + i, _mm256_cvtph_ps(_mm_loadu_si128((const __m128i *)(in + i))));
    widen_plainly(type, count - i, in + i, out + i);
}

static inline __attribute__((always_inline)) void narrow(gw_dtype type, size_t count,
                                                         const float *in, uint16_t *out)
{
    size_t i = 0;

    for (; type == GW_F16 && i + 8 <= count; i += 8)
        _mm_storeu_si128((__m128i *)(out + i),
                         _mm256_cvtps_ph(_mm256_loadu_ps(in + i), _MM_FROUND_TO_NEAREST_INT));
    narrow_plainly(type, count - i, in + i, out + i);
}

#define KERNELS "codelets/codecs/half/kernels.inc"
#include "codelets/simd/for_each_type.inc"

const gw_half_kernels gw_half_f16c = {
    widen, narrow, {encode_f32, decode_f32}, {encode_f64, decode_f64}};
#endif
