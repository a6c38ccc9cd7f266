/* Seeded streams of random numbers, the same on every POSIX system. */
#ifndef FASHION_RANDOM_H
#define FASHION_RANDOM_H

#include <stdint.h>
#include <stdlib.h>

typedef struct random_stream {
    unsigned short state[3];
} random_stream;

/* The mixing keeps the streams of nearby seeds unrelated. */
static inline random_stream random_open(uint32_t seed)
{
    uint64_t x = ((uint64_t)seed + 1) * 0x9e3779b97f4a7c15U;
    x = (x ^ x >> 32) * 0x9e3779b97f4a7c15U;
    return (random_stream){{(uint16_t)(x >> 16), (uint16_t)(x >> 32), (uint16_t)(x >> 48)}};
}

/* In [0, 1). */
static inline double random_uniform(random_stream *stream)
{
    return erand48(stream->state);
}

#endif
