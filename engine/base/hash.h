/* Running hashes, by which ranks compare what they declared. */
#ifndef GW_BASE_HASH_H
#define GW_BASE_HASH_H

#include <stddef.h>
#include <stdint.h>

uint64_t gw_hash(uint64_t so_far, const void *data, size_t bytes);
uint64_t gw_hash_text(uint64_t so_far, const char *text);
uint64_t gw_hash_number(uint64_t so_far, uint64_t number);

#endif
