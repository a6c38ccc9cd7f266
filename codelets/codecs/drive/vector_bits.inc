/* The Walsh-Hadamard transform of a string of signs, in 16-bit integers. It serves both types. */
#ifndef GW_CODELETS_VECTOR_BITS_INC
#define GW_CODELETS_VECTOR_BITS_INC

#define SHORT_LANES (VECTOR_BYTES / sizeof(int16_t))
typedef int16_t short_vec __attribute__((vector_size(VECTOR_BYTES), may_alias));
typedef int16_t octet __attribute__((vector_size(16), may_alias));

#define STAGE_VECTOR short_vec
#define STAGE(name) short_##name
#include "codelets/codecs/drive/vector_stages.inc"

/* The transform of each byte: its agreements with a row of the matrix, less its disagreements. */
#define DOT(byte, row) (8 - 2 * __builtin_popcount((byte) ^ (row)))
#define BYTES_1(b)                                                                          \
    {                                                                                       \
        DOT(b, 0x00), DOT(b, 0xaa), DOT(b, 0xcc), DOT(b, 0x66), DOT(b, 0xf0), DOT(b, 0x5a), \
            DOT(b, 0x3c), DOT(b, 0x96)                                                      \
    }
#define BYTES_4(b) BYTES_1(b), BYTES_1((b) + 1), BYTES_1((b) + 2), BYTES_1((b) + 3)
#define BYTES_16(b) BYTES_4(b), BYTES_4((b) + 4), BYTES_4((b) + 8), BYTES_4((b) + 12)
#define BYTES_64(b) BYTES_16(b), BYTES_16((b) + 16), BYTES_16((b) + 32), BYTES_16((b) + 48)
static const octet hadamard_of_byte[256] = {BYTES_64(0), BYTES_64(64), BYTES_64(128),
                                            BYTES_64(192)};

/* The transform of one vector's worth of signs. */
INLINE short_vec hadamard_of_bytes(const uint8_t *bytes)
{
    short_vec sum = {0};

    UNROLLED
    for (size_t k = 0; k < SHORT_LANES / 8; k++) {
        short_vec repeated;
        short_vec signs = {0};
        UNROLLED
        for (size_t lane = 0; lane < SHORT_LANES; lane++)
            signs[lane] = __builtin_parity((unsigned)(k & lane / 8)) ? -1 : 1;
        repeat_16_bytes(&repeated, &hadamard_of_byte[bytes[k]]);
        sum += repeated * signs;
    }
    return sum;
}

/* Transforms each `span` vectors. */
INLINE void hadamard_of_spans(size_t count, size_t span, const uint8_t *bits, short_vec *out)
{
    for (size_t i = 0; i < count; i += span) {
        short_vec v[8];
        UNROLLED
        for (size_t k = 0; k < span; k++)
            v[k] = hadamard_of_bytes(bits + (i + k) * (SHORT_LANES / 8));
        short_butterflies(v, span);
        UNROLLED
        for (size_t k = 0; k < span; k++)
            out[i + k] = v[k];
    }
}

/* A set bit is -1, and a clear one +1. */
static void hadamard_of_bits(size_t width, const uint8_t *bits, short_vec *out)
{
    const size_t count = width / SHORT_LANES;

    count < 8 ? hadamard_of_spans(count, 1, bits, out) : hadamard_of_spans(count, 8, bits, out);
    short_stages(out, count, count < 8 ? 1 : 8);
}

#endif
