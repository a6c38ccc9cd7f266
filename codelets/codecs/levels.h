/* One level at a time, in the wire format. The vector kernels use these for ragged ends. */
#ifndef GW_CODELETS_CODECS_LEVELS_H
#define GW_CODELETS_CODECS_LEVELS_H

#include <endian.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

/* The level's bits must still be zero. */
static inline void gw_put_level(uint8_t *levels, int bits, size_t index, uint32_t level)
{
    const size_t first = index * (size_t)bits;
    for (int bit = 0; bit < bits; bit += 8)
        levels[(first + (size_t)bit) / 8] |= (uint8_t)(level >> bit << first % 8);
}

static inline uint32_t gw_get_level(const uint8_t *levels, int bits, size_t index)
{
    const size_t first = index * (size_t)bits;
    uint32_t level = 0;
    for (int bit = 0; bit < bits; bit += 8)
        level |= (uint32_t)levels[(first + (size_t)bit) / 8] >> first % 8 << bit;
    return level & (UINT32_MAX >> (32 - bits));
}

/* Levels of one bit, from 64 * index on. */
static inline uint64_t gw_get_word(const uint8_t *levels, size_t index)
{
    uint64_t word;
    memcpy(&word, levels + 8 * index, sizeof word);
    return le64toh(word);
}

#endif
