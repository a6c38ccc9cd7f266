/* The kernels for NEON, which every AArch64 processor has. */
#include <arm_neon.h>
#include <stdint.h>
#include <string.h>

#define VECTOR_BYTES 16

/* Joins each level of `bits` with its neighbour, so that 32 bytes become 16. */
static inline uint8x16_t join_pairs(uint8x16_t low, uint8x16_t high, int bits)
{
    return vorrq_u8(vuzp1q_u8(low, high), vshlq_u8(vuzp2q_u8(low, high), vdupq_n_s8((int8_t)bits)));
}

static inline void pack_group(uint8_t *out, const void *group, int bits)
{
    uint32x4_t q[8];
    uint16x8_t words[4];

    memcpy(q, group, sizeof q);
    for (size_t k = 0; k < 4; k++)
        words[k] = vmovn_high_u32(vmovn_u32(q[2 * k]), q[2 * k + 1]);
    if (bits == 16) {
        memcpy(out, words, sizeof words);
        return;
    }

    const uint8x16_t top = vdupq_n_u8((uint8_t)((1 << bits) - 1));
    uint8x16_t bytes[2] = {vandq_u8(vmovn_high_u16(vmovn_u16(words[0]), words[1]), top),
                           vandq_u8(vmovn_high_u16(vmovn_u16(words[2]), words[3]), top)};
    for (int width = bits; width < 8; width *= 2)
        bytes[0] = join_pairs(bytes[0], bytes[1], width);
    memcpy(out, bytes, 4 * (size_t)bits);
}

static inline void pack_signed_group(int8_t *out, const void *group)
{
    int32x4_t q[8];

    memcpy(q, group, sizeof q);
    for (size_t k = 0; k < 8; k += 4) {
        const int16x8_t low = vqmovn_high_s32(vqmovn_s32(q[k]), q[k + 1]);
        const int16x8_t high = vqmovn_high_s32(vqmovn_s32(q[k + 2]), q[k + 3]);
        vst1q_s8(out + 4 * k, vmaxq_s8(vqmovn_high_s16(vqmovn_s16(low), high), vdupq_n_s8(-127)));
    }
}

static inline uint32x4_t unpack_vector(const uint8_t *in, int k, int bits)
{
    if (bits == 16)
        return vmovl_u16(vreinterpret_u16_u8(vld1_u8(in + 8L * k)));

    const int first = 4 * k * bits;
    const int32x4_t places = vmlaq_n_s32(vdupq_n_s32(first % 32), (int32x4_t){0, 1, 2, 3}, bits);
    uint32_t word;
    memcpy(&word, in + first / 32 * 4L, sizeof word);
    if (bits == 1)
        return vtstq_u32(vdupq_n_u32(word), vshlq_u32(vdupq_n_u32(1), places));
    return vandq_u32(vshlq_u32(vdupq_n_u32(word), vnegq_s32(places)),
                     vdupq_n_u32((1U << bits) - 1));
}

static inline void unpack_group(void *group, const uint8_t *in, int bits)
{
    uint32x4_t q[8];
#pragma GCC unroll 8
    for (int k = 0; k < 8; k++)
        q[k] = unpack_vector(in, k, bits);
    memcpy(group, q, sizeof q);
}

static inline void unpack_signed_group(void *group, const void *in, int bits)
{
    int32x4_t q[8];
#pragma GCC unroll 4
    for (size_t k = 0; k < 4; k++) {
        const int16x8_t shorts = bits == 16 ? vld1q_s16((const int16_t *)in + 8 * k)
                                            : vmovl_s8(vld1_s8((const int8_t *)in + 8 * k));
        q[2 * k] = vmovl_s16(vget_low_s16(shorts));
        q[2 * k + 1] = vmovl_high_s16(shorts);
    }
    memcpy(group, q, sizeof q);
}

/* Arm cores notice a run of full-line stores and bypass the cache by themselves. */
static inline void stream_vector(void *out, const void *vector)
{
    memcpy(out, vector, VECTOR_BYTES);
}

static inline void end_stream(void)
{
}

static inline void repeat_16_bytes(void *vector, const void *bytes)
{
    memcpy(vector, bytes, VECTOR_BYTES);
}

#define multiply_add_f32(a, b, c) vfmaq_f32(c, a, b)
#define multiply_add_f64(a, b, c) vfmaq_f64(c, a, b)

#define KERNELS "codelets/simd/vector.inc"
#include "codelets/simd/for_each_type.inc"

#include "codelets/reduce/integers.inc"

const gw_isa gw_isa_neon = {"neon", &kernels_f32, &kernels_f64, reduce_integers};
