/* What the AVX2 and AVX-512 kernels share. */
#ifndef GW_CODELETS_SIMD_X86_H
#define GW_CODELETS_SIMD_X86_H

#include <immintrin.h>
#include <stdint.h>
#include <string.h>

static inline int32_t load_word(const uint8_t *at)
{
    int32_t word;
    memcpy(&word, at, sizeof word);
    return word;
}

/* Packs 32 levels of 2, 4 or 8 bits, given one in each byte. */
static inline void pack_bytes(uint8_t *out, __m256i bytes, int bits)
{
    if (bits == 8) {
        _mm256_storeu_si256((__m256i *)out, bytes);
        return;
    }
    const __m256i pairs = _mm256_maddubs_epi16(bytes, _mm256_set1_epi16((short)(1 | 256 << bits)));
    const __m128i half =
        _mm_packus_epi16(_mm256_castsi256_si128(pairs), _mm256_extracti128_si256(pairs, 1));
    if (bits == 4) {
        _mm_storeu_si128((__m128i *)out, half);
        return;
    }
    const __m128i fours = _mm_maddubs_epi16(half, _mm_set1_epi16(1 | 256 << 4));
    _mm_storel_epi64((__m128i *)out, _mm_packus_epi16(fours, fours));
}

/* Stores 32 bytes, with -127 for -128. */
static inline void store_signed_bytes(int8_t *out, __m256i bytes)
{
    _mm256_storeu_si256((__m256i *)out, _mm256_max_epi8(bytes, _mm256_set1_epi8(-127)));
}

static inline void end_stream(void)
{
    _mm_sfence();
}

#endif
