/* What follows from a key alone: its hash, its owner and its initial row. */
#ifndef GW_CODELETS_TABLE_KEY_H
#define GW_CODELETS_TABLE_KEY_H

#include <stddef.h>
#include <stdint.h>

/*
 * The finalizer of SplitMix64, a bijection. The top bits choose the shard, the bits from 32 up the
 * tag, and the low half the bucket, so keys that share one do not share the others.
 */
static inline uint64_t gw_key_hash(uint64_t key)
{
    key = (key ^ key >> 30) * 0xbf58476d1ce4e5b9U;
    key = (key ^ key >> 27) * 0x94d049bb133111ebU;
    return key ^ key >> 31;
}

static inline size_t gw_key_owner(uint64_t key, size_t shards)
{
    return (gw_key_hash(key) >> 32) * shards >> 32;
}

/* Uniform within ±1/sqrt(dim). */
void gw_key_random_row(uint64_t key, uint64_t seed, size_t dim, float *row);

#endif
