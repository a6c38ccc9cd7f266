/* Stands in for the compiler's header: SIMDe's intrinsics in plain C, and those it may lack. */
#ifndef GW_TESTS_CODELETS_EMULATION_IMMINTRIN_H
#define GW_TESTS_CODELETS_EMULATION_IMMINTRIN_H

#define SIMDE_NO_NATIVE
#define SIMDE_ENABLE_NATIVE_ALIASES
#include <simde/x86/avx512.h>

#define __mmask16 simde__mmask16

#define LANES_OF(type) type __attribute__((vector_size(16 * sizeof(type))))
#define CONVERT(v, from, to) __builtin_convertvector((LANES_OF(from))(v), LANES_OF(to))

#ifndef _mm512_cvtepi32_epi16
#define _mm512_cvtepi32_epi16(v) ((__m256i)CONVERT(v, uint32_t, uint16_t))
#endif
#ifndef _mm512_cvtepi32_epi8
#define _mm512_cvtepi32_epi8(v) ((__m128i)CONVERT(v, uint32_t, uint8_t))
#endif
#ifndef _mm512_cvtepu16_epi32
#define _mm512_cvtepu16_epi32(v) ((__m512i)CONVERT(v, uint16_t, uint32_t))
#endif
#ifndef _mm512_cvtepu8_epi32
#define _mm512_cvtepu8_epi32(v) ((__m512i)CONVERT(v, uint8_t, uint32_t))
#endif
#ifndef _mm512_cvtepi16_epi32
#define _mm512_cvtepi16_epi32(v) ((__m512i)CONVERT(v, int16_t, int32_t))
#endif
#ifndef _mm512_cvtepi8_epi32
#define _mm512_cvtepi8_epi32(v) ((__m512i)CONVERT(v, int8_t, int32_t))
#endif
#ifndef _mm512_kunpackw
#define _mm512_kunpackw(high, low) ((uint32_t)(uint16_t)(high) << 16 | (uint16_t)(low))
#endif

#endif
