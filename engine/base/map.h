/* A hash table from 64-bit keys to 32-bit numbers. */
#ifndef GW_BASE_MAP_H
#define GW_BASE_MAP_H

#include <stddef.h>
#include <stdint.h>

/* Zeroed, it is empty. Free it with free(map.entries). */
typedef struct gw_map {
    struct gw_map_entry *entries;
    size_t count, capacity;
} gw_map;

/* The number under `key`, or 0. */
uint32_t gw_map_get(const gw_map *map, uint64_t key);

/* The place of the key's number, valid until the next call; NULL if memory runs out. */
uint32_t *gw_map_at(gw_map *map, uint64_t key);

#endif
