/* The kernels for AVX2 with FMA. Only this file is compiled for the pair. */
#include "codelets/simd/x86.h"

#define VECTOR_BYTES 32

/* Saturates 32 lanes to signed bytes. The packs work within 128-bit halves, which mixes them. */
static inline __m256i signed_bytes(const __m256i_u *q)
{
    const __m256i mixed =
        _mm256_packs_epi16(_mm256_packs_epi32(q[0], q[1]), _mm256_packs_epi32(q[2], q[3]));
    return _mm256_permutevar8x32_epi32(mixed, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
}

static inline void pack_group(uint8_t *out, const void *group, int bits)
{
    const __m256i_u *q = group; /* The levels of f64 come in vectors of half this alignment. */

    if (bits == 1) {
        const int32_t word = _mm256_movemask_epi8(signed_bytes(q));
        memcpy(out, &word, sizeof word);
        return;
    }
    /* The packs work within 128-bit halves; the permutations restore the order. */
    const __m256i low = _mm256_packus_epi32(q[0], q[1]);
    const __m256i high = _mm256_packus_epi32(q[2], q[3]);
    if (bits == 16) {
        _mm256_storeu_si256((__m256i *)out, _mm256_permute4x64_epi64(low, 0xd8));
        _mm256_storeu_si256((__m256i *)out + 1, _mm256_permute4x64_epi64(high, 0xd8));
        return;
    }
    const __m256i order = _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7);
    pack_bytes(out, _mm256_permutevar8x32_epi32(_mm256_packus_epi16(low, high), order), bits);
}

static inline void pack_signed_group(int8_t *out, const void *group)
{
    store_signed_bytes(out, signed_bytes(group));
}

static inline __m256i unpack_vector(const uint8_t *in, int k, int bits)
{
    if (bits == 16)
        return _mm256_cvtepu16_epi32(_mm_loadu_si128((const __m128i *)in + k));
    if (bits == 8)
        return _mm256_cvtepu8_epi32(_mm_loadl_epi64((const __m128i *)(in + 8L * k)));

    const int first = 8 * k * bits;
    const __m256i word = _mm256_set1_epi32(load_word(in + first / 32 * 4L));
    const __m256i places = _mm256_add_epi32(
        _mm256_set1_epi32(first % 32),
        _mm256_setr_epi32(0, bits, 2 * bits, 3 * bits, 4 * bits, 5 * bits, 6 * bits, 7 * bits));
    if (bits == 1) {
        const __m256i to_sign = _mm256_sub_epi32(_mm256_set1_epi32(31), places);
        return _mm256_srai_epi32(_mm256_sllv_epi32(word, to_sign), 31);
    }
    return _mm256_and_si256(_mm256_srlv_epi32(word, places), _mm256_set1_epi32((1 << bits) - 1));
}

static inline void unpack_group(void *group, const uint8_t *in, int bits)
{
    __m256i_u *q = group;
    q[0] = unpack_vector(in, 0, bits);
    q[1] = unpack_vector(in, 1, bits);
    q[2] = unpack_vector(in, 2, bits);
    q[3] = unpack_vector(in, 3, bits);
}

static inline __m256i unpack_signed_vector(const uint8_t *in, long k, int bits)
{
    return bits == 16 ? _mm256_cvtepi16_epi32(_mm_loadu_si128((const __m128i *)in + k))
                      : _mm256_cvtepi8_epi32(_mm_loadl_epi64((const __m128i *)(in + 8 * k)));
}

static inline void unpack_signed_group(void *group, const void *in, int bits)
{
    __m256i_u *q = group;
    q[0] = unpack_signed_vector(in, 0, bits);
    q[1] = unpack_signed_vector(in, 1, bits);
    q[2] = unpack_signed_vector(in, 2, bits);
    q[3] = unpack_signed_vector(in, 3, bits);
}

static inline void stream_vector(void *out, const void *vector)
{
    const __m256i v = _mm256_loadu_si256(vector);
    _mm_stream_si128(out, _mm256_castsi256_si128(v));
    _mm_stream_si128((__m128i *)out + 1, _mm256_extracti128_si256(v, 1));
}

static inline void repeat_16_bytes(void *vector, const void *bytes)
{
    _mm256_storeu_si256(vector, _mm256_broadcastsi128_si256(_mm_loadu_si128(bytes)));
}

#define multiply_add_f32(a, b, c) _mm256_fmadd_ps(a, b, c)
#define multiply_add_f64(a, b, c) _mm256_fmadd_pd(a, b, c)

#define KERNELS "codelets/simd/vector.inc"
#include "codelets/simd/for_each_type.inc"

#include "codelets/reduce/integers.inc"

const gw_isa gw_isa_avx2 = {"avx2", &kernels_f32, &kernels_f64, reduce_integers};
