/* A store's index, for the files that implement a store on the CPU and on the GPU. */
#ifndef GW_CODELETS_TABLE_INDEX_H
#define GW_CODELETS_TABLE_INDEX_H

#include "codelets/table/records.h"

#include <string.h>

enum {
    ENTRIES = 12
};

/* One cache line. A key goes to the first bucket from its home on that has room. */
typedef struct bucket {
    uint8_t tags[ENTRIES]; /* 0 where there is room */
    uint32_t passed;       /* keys that found it full; a search ends where there are none */
    uint32_t slots[ENTRIES];
} bucket;

typedef struct entry {
    bucket *in; /* NULL for none */
    int place;
} entry;

GW_ANYWHERE bucket *bucket_at(const gw_store *store, size_t number)
{
    const size_t page = number >> store->page_shift;
    return (bucket *)store->index.list.at[page] + (number - (page << store->page_shift));
}

GW_ANYWHERE size_t home_of(const gw_store *store, uint64_t hash)
{
    return (uint32_t)hash * store->buckets >> 32;
}

GW_ANYWHERE size_t next_of(const gw_store *store, size_t number)
{
    return number + 1 < store->buckets ? number + 1 : 0;
}

GW_ANYWHERE uint8_t tag_of(uint64_t hash)
{
    const uint8_t tag = (uint8_t)(hash >> 32);
    return tag != 0 ? tag : 1;
}

/* A bit for each of the eight bytes that is zero. */
GW_ANYWHERE unsigned zero_bytes(uint64_t word)
{
    const uint64_t low = 0x7f7f7f7f7f7f7f7fU;
    return (unsigned)(~(((word & low) + low) | word | low) * 0x0002040810204081U >> 56);
}

/* A bit for each entry that has `tag`. */
GW_ANYWHERE unsigned match(const bucket *b, uint8_t tag)
{
    const uint64_t pattern = tag * 0x0101010101010101U;
    uint64_t words[2];

    memcpy(words, b, sizeof words);
    return (zero_bytes(words[0] ^ pattern) | zero_bytes(words[1] ^ pattern) << 8) &
           ((1U << ENTRIES) - 1);
}

GW_ANYWHERE int gw_lowest_bit(unsigned bits)
{
#ifdef __CUDA_ARCH__
    return __ffs((int)bits) - 1;
#else
    return __builtin_ctz(bits);
#endif
}

GW_ANYWHERE entry search(const gw_store *store, uint64_t key)
{
    const uint64_t hash = gw_key_hash(key);
    size_t number = home_of(store, hash);
    entry found = {NULL, 0};

    for (size_t tried = 0; tried < store->buckets; tried++, number = next_of(store, number)) {
        bucket *b = bucket_at(store, number);
        for (unsigned hits = match(b, tag_of(hash)); hits != 0; hits &= hits - 1) {
            found.place = gw_lowest_bit(hits);
            if (*gw_store_at(store, b->slots[found.place]).keys == key) {
                found.in = b;
                return found;
            }
        }
        if (b->passed == 0)
            break;
    }
    return found;
}

#endif
