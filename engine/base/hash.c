#include "base/hash.h"

#include <string.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

uint64_t gw_hash(uint64_t so_far, const void *data, size_t bytes)
{
    return XXH3_64bits_withSeed(data, bytes, so_far);
}

uint64_t gw_hash_text(uint64_t so_far, const char *text)
{
    return gw_hash(so_far, text, strlen(text) + 1);
}

uint64_t gw_hash_number(uint64_t so_far, uint64_t number)
{
    return gw_hash(so_far, &number, sizeof number);
}
