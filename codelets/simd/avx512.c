/* The kernels for AVX-512 (F, BW, DQ and VL). Only this file is compiled for it. */
#include "codelets/simd/x86.h"

#define VECTOR_BYTES 64

static inline void pack_group(uint8_t *out, const void *group, int bits)
{
    const __m512i low = _mm512_loadu_si512(group);
    const __m512i high = _mm512_loadu_si512((const char *)group + VECTOR_BYTES);

    if (bits == 1) {
        const uint32_t word =
            _mm512_kunpackw(_mm512_movepi32_mask(high), _mm512_movepi32_mask(low));
        memcpy(out, &word, sizeof word);
    } else if (bits == 16) {
        _mm256_storeu_si256((__m256i *)out, _mm512_cvtepi32_epi16(low));
        _mm256_storeu_si256((__m256i *)out + 1, _mm512_cvtepi32_epi16(high));
    } else {
        pack_bytes(out, _mm256_set_m128i(_mm512_cvtepi32_epi8(high), _mm512_cvtepi32_epi8(low)),
                   bits);
    }
}

static inline void pack_signed_group(int8_t *out, const void *group)
{
    const __m512i low = _mm512_loadu_si512(group);
    const __m512i high = _mm512_loadu_si512((const char *)group + VECTOR_BYTES);

    store_signed_bytes(out,
                       _mm256_set_m128i(_mm512_cvtsepi32_epi8(high), _mm512_cvtsepi32_epi8(low)));
}

static inline __m512i unpack_vector(const uint8_t *in, int bits)
{
    if (bits == 16)
        return _mm512_cvtepu16_epi32(_mm256_loadu_si256((const __m256i *)in));
    if (bits == 8)
        return _mm512_cvtepu8_epi32(_mm_loadu_si128((const __m128i *)in));
    if (bits == 1)
        return _mm512_movm_epi32((__mmask16)(in[0] | in[1] << 8));

    __m512i words = _mm512_set1_epi32(load_word(in));
    __m512i places = _mm512_setr_epi32(0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30);
    if (bits == 4) {
        words = _mm512_mask_set1_epi32(words, 0xff00, load_word(in + 4));
        places = _mm512_setr_epi32(0, 4, 8, 12, 16, 20, 24, 28, 0, 4, 8, 12, 16, 20, 24, 28);
    }
    return _mm512_and_si512(_mm512_srlv_epi32(words, places), _mm512_set1_epi32((1 << bits) - 1));
}

static inline void unpack_group(void *group, const uint8_t *in, int bits)
{
    _mm512_storeu_si512(group, unpack_vector(in, bits));
    _mm512_storeu_si512((char *)group + VECTOR_BYTES, unpack_vector(in + 2L * bits, bits));
}

static inline __m512i unpack_signed_vector(const void *in, int k, int bits)
{
    return bits == 16 ? _mm512_cvtepi16_epi32(_mm256_loadu_si256((const __m256i *)in + k))
                      : _mm512_cvtepi8_epi32(_mm_loadu_si128((const __m128i *)in + k));
}

static inline void unpack_signed_group(void *group, const void *in, int bits)
{
    _mm512_storeu_si512(group, unpack_signed_vector(in, 0, bits));
    _mm512_storeu_si512((char *)group + VECTOR_BYTES, unpack_signed_vector(in, 1, bits));
}

static inline void stream_vector(void *out, const void *vector)
{
    const __m512i v = _mm512_loadu_si512(vector);
    _mm_stream_si128(out, _mm512_castsi512_si128(v));
    _mm_stream_si128((__m128i *)out + 1, _mm512_extracti32x4_epi32(v, 1));
    _mm_stream_si128((__m128i *)out + 2, _mm512_extracti32x4_epi32(v, 2));
    _mm_stream_si128((__m128i *)out + 3, _mm512_extracti32x4_epi32(v, 3));
}

static inline void repeat_16_bytes(void *vector, const void *bytes)
{
    _mm512_storeu_si512(vector, _mm512_broadcast_i32x4(_mm_loadu_si128(bytes)));
}

#define multiply_add_f32(a, b, c) _mm512_fmadd_ps(a, b, c)
#define multiply_add_f64(a, b, c) _mm512_fmadd_pd(a, b, c)

#define KERNELS "codelets/simd/vector.inc"
#include "codelets/simd/for_each_type.inc"

#include "codelets/reduce/integers.inc"

const gw_isa gw_isa_avx512 = {"avx512", &kernels_f32, &kernels_f64, reduce_integers};
