/*
 * With m the largest magnitude in a block, a value v is sent as m with v's sign, with probability
 * |v| / m, and otherwise as 0. A code is m and then four values to a byte.
 */
#include "ternary.h"

#include <math.h>
#include <stdlib.h>

enum {
    ZERO,
    PLUS,
    MINUS
};

typedef struct message {
    float largest;
    unsigned char digits[];
} message;

static size_t bytes(const gw_block *block)
{
    return sizeof(message) + (block->count + 3) / 4;
}

static int encode(const gw_block *block, const float *values, void *code)
{
    /* Drawing from the key makes a run repeatable, on any number of threads. */
    unsigned short random[3] = {(unsigned short)block->key, (unsigned short)(block->key >> 16),
                                (unsigned short)(block->key >> 32)};
    message *m = code;

    for (size_t i = 0; i < block->count; i++)
        m->largest = fmaxf(m->largest, fabsf(values[i]));
    for (size_t i = 0; i < block->count; i++)
        if (erand48(random) * m->largest < fabsf(values[i]))
            m->digits[i / 4] |= (unsigned char)((values[i] > 0 ? PLUS : MINUS) << i % 4 * 2);
    return 0;
}

static int decode(const gw_block *block, const void *code, float *values)
{
    const message *m = code;
    const float levels[] = {[ZERO] = 0, [PLUS] = m->largest, [MINUS] = -m->largest};

    for (size_t i = 0; i < block->count; i++) {
        const int digit = m->digits[i / 4] >> i % 4 * 2 & 3;
        if (digit > MINUS)
            return 1;
        values[i] = levels[digit];
    }
    return 0;
}

const gw_codec_definition ternary = {.size = sizeof ternary,
                                     .name = "ternary",
                                     .version = 1,
                                     .bytes = bytes,
                                     .encode = encode,
                                     .decode = decode};
