/* What follows from a key alone: its hash and its owner. */
#ifndef GW_CODELETS_TABLE_KEY_H
#define GW_CODELETS_TABLE_KEY_H

#include "base/array.h"

#include <stdint.h>

/*
 * The finalizer of SplitMix64, a bijection. The top bits choose the shard, the bits from 32 up the
 * tag, and the low half the bucket, so keys that share one do not share the others.
 */
GW_ANYWHERE uint64_t gw_key_hash(uint64_t key)
{
    key = (key ^ key >> 30) * 0xbf58476d1ce4e5b9U;
    key = (key ^ key >> 27) * 0x94d049bb133111ebU;
    return key ^ key >> 31;
}

GW_ANYWHERE size_t gw_key_owner(uint64_t key, size_t shards)
{
    return (gw_key_hash(key) >> 32) * shards >> 32;
}

#endif
