#include "base/map.h"

#include "base/array.h"
#include "base/hash.h"

#include <stdlib.h>

struct gw_map_entry {
    uint64_t key;
    uint32_t number;
    bool used;
};

/* The key's entry, or the free one where it belongs. The capacity is a power of two. */
static struct gw_map_entry *find(const gw_map *map, uint64_t key)
{
    const size_t mask = map->capacity - 1;
    size_t i = gw_hash_number(0, key) & mask;

    while (map->entries[i].used && map->entries[i].key != key)
        i = (i + 1) & mask;
    return &map->entries[i];
}

static bool grow(gw_map *map)
{
    gw_map grown = {.count = map->count, .capacity = GW_MAX(2 * map->capacity, 16)};

    grown.entries = gw_zeroed(grown.capacity, sizeof *grown.entries);
    if (grown.entries == NULL)
        return false;
    for (size_t i = 0; i < map->capacity; i++)
        if (map->entries[i].used)
            *find(&grown, map->entries[i].key) = map->entries[i];
    free(map->entries);
    *map = grown;
    return true;
}

uint32_t gw_map_get(const gw_map *map, uint64_t key)
{
    return map->capacity > 0 ? find(map, key)->number : 0;
}

uint32_t *gw_map_at(gw_map *map, uint64_t key)
{
    if (4 * map->count >= 3 * map->capacity && !grow(map))
        return NULL;

    struct gw_map_entry *entry = find(map, key);
    map->count += !entry->used;
    entry->used = true;
    entry->key = key;
    return &entry->number;
}
